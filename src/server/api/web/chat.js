// The conversation, and the box in which it is written.

const promptBox = byId("prompt");
const scroller = byId("scroller");
let conversation = []; // As the server gets it.
let attachments = [];
let running = null; // The AbortController of the reply that is being written.

/** Runs `change`, and keeps the end of the conversation in view unless the reader has scrolled away. */
function following(change) {
  const wasAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 60;
  change();
  if (wasAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

const formatSeconds = (ms) => (ms < 1000 ? `${formatNumber(ms)} ms` : `${formatNumber(ms / 1000, 2)} s`);

/** One reply, as it streams in. */
class Answer {
  constructor() {
    this.thoughts = make("div.text");
    const summary = make("summary", {}, "Reasoning");
    this.reasoning = make("details.reasoning", { hidden: true, open: true }, summary, this.thoughts);
    this.text = make("div.text");
    this.figures = make("span");
    this.stats = make("div.row.stats", {}, this.figures);
    this.element = make("div.turn.assistant", { ariaBusy: true }, this.reasoning, this.text, this.stats);
    this.unshown = { reasoning: "", content: "" };
    this.start = performance.now();
  }

  /** Chunks may come far faster than frames, so they are only gathered here. */
  add({ choices: [choice], usage }) {
    this.unshown.reasoning += choice?.delta.reasoning ?? "";
    this.unshown.content += choice?.delta.content ?? "";
    if (choice && usage?.completion_tokens) {
      this.last = { time: performance.now(), tokens: usage.completion_tokens };
      this.first ??= this.last;
    }
    this.finishReason ??= choice?.finish_reason;
    this.usage = usage ?? this.usage;
    this.frame ??= requestAnimationFrame(() => this.show());
  }

  show() {
    const { reasoning, content } = this.unshown;
    cancelAnimationFrame(this.frame);
    this.frame = null;
    this.unshown = { reasoning: "", content: "" };
    following(() => {
      this.reasoning.hidden &&= !reasoning;
      this.thoughts.append(reasoning);
      this.text.append(content);
      if (this.first) this.showFigures(this.usage);
    });
  }

  showFigures(usage) {
    const { first, last } = this;
    const figure = (value, label) => make("span", {}, make("b", {}, value), ` ${label}`);
    const rate = (1000 * (last.tokens - first.tokens)) / (last.time - first.time);
    const cached = usage.prompt_tokens_details?.cached_tokens;
    this.figures.replaceChildren(
      figure(formatSeconds(first.time - this.start), "to first token"),
      ...(Number.isFinite(rate) ? [figure(formatNumber(rate, 1), "tokens/s")] : []),
      figure(formatNumber(usage.prompt_tokens), cached ? `in (${formatNumber(cached)} cached)` : "in"),
      figure(formatNumber(usage.completion_tokens), "out"),
    );
  }

  end(remark) {
    this.element.ariaBusy = false;
    const text = this.text.textContent;
    if (this.finishReason === "length") remark ??= "Cut off at the token limit";
    if (remark) this.stats.append(make("span", {}, remark));
    if (!text || !navigator.clipboard) return;
    const onclick = async ({ target }) => {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    };
    this.stats.append(make("button.quiet", { onclick }, "Copy"));
  }
}

function requestFor(messages) {
  const numberIn = (id) => (byId(id).value === "" ? null : byId(id).valueAsNumber);
  const system = byId("system").value.trim();
  return {
    messages: [...(system ? [{ role: "system", content: system }] : []), ...messages],
    temperature: numberIn("temperature"),
    max_tokens: numberIn("max-tokens"),
    skip_special_tokens: !byId("special").checked,
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  };
}

function setPrompt(text) {
  promptBox.value = text;
  fitPrompt();
}

function fitPrompt() {
  promptBox.style.height = "auto";
  promptBox.style.height = `${promptBox.scrollHeight}px`;
}

function setAttachments(list) {
  attachments = list;
  for (const each of list) each.controls.hidden = false;
  byId("attachments").replaceChildren(...list.map((each) => each.element));
}

function attach(files) {
  const remove = (gone) => setAttachments(attachments.filter((each) => each !== gone));
  setAttachments([...attachments, ...[...files].map((file) => new Attachment(file, remove))]);
  promptBox.focus();
}

/** A message that gets no answer returns to the box, so that it can be mended and sent again. */
async function send() {
  const [text, files, earlier] = [promptBox.value, attachments, conversation];
  if (!text.trim() && !files.length) return;
  const { signal } = (running = new AbortController());
  byId("send").textContent = "Stop";
  setPrompt("");
  setAttachments([]);
  for (const each of files) each.controls.hidden = true;
  const bubble = text.trim() && make("div.text", {}, text);
  const question = make("div.turn.user", {}, ...files.map((each) => each.element), bubble);
  const answer = new Answer();
  byId("welcome").hidden = true;
  byId("refusal")?.remove();
  byId("turns").append(question, answer.element);
  scroller.scrollTop = scroller.scrollHeight;

  let message;
  let failure;
  try {
    const parts = await Promise.all(files.map((each) => each.part()));
    if (bubble) parts.push({ type: "text", text });
    message = { role: "user", content: files.length ? parts : text };
    const response = await post("/v1/chat/completions", requestFor([...earlier, message]), signal);
    for await (const event of eventsOf(response)) answer.add(event);
  } catch (error) {
    failure = signal.aborted ? null : make("p.bad.text", { role: "alert" }, error.message);
  }
  answer.show();
  running = null;
  byId("send").textContent = "Send";
  if (conversation !== earlier) return; // A new chat has begun.
  if (answer.first) {
    conversation = [...earlier, message, { role: "assistant", content: answer.text.textContent }];
    following(() => {
      answer.end(signal.aborted ? "Stopped" : null);
      if (failure) answer.text.after(failure);
    });
    return;
  }
  question.remove();
  answer.element.replaceWith(...(failure ? [Object.assign(failure, { id: "refusal" })] : []));
  setPrompt([text, promptBox.value].filter(Boolean).join("\n"));
  setAttachments([...files, ...attachments]);
  byId("welcome").hidden = byId("turns").hasChildNodes();
}

function newChat() {
  conversation = [];
  running?.abort();
  byId("turns").replaceChildren();
  byId("welcome").hidden = false;
  promptBox.focus();
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  running ? running.abort() : send();
};
byId("new-chat").onclick = newChat;
byId("attach").onclick = () => byId("files").click();
byId("files").onchange = ({ target }) => {
  attach(target.files);
  target.value = "";
};

function showSettings(shown) {
  byId("settings").hidden = !shown;
  byId("toggle-settings").ariaExpanded = shown;
}
byId("toggle-settings").onclick = () => showSettings(byId("settings").hidden);
byId("settings").addEventListener("invalid", () => showSettings(true), true);

promptBox.oninput = fitPrompt;
promptBox.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!running) byId("composer").requestSubmit();
};
document.onkeydown = (event) => {
  if (document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") running?.abort();
  if (event.altKey && event.code === "KeyN" && event.key !== "Dead") newChat();
};

document.onpaste = (event) => {
  // Office programs copy text together with a picture of it.
  const { files, types } = event.clipboardData;
  if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
  event.preventDefault();
  attach(files);
};
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  byId("drop").hidden = false;
};
document.ondragleave = (event) => {
  if (!event.relatedTarget) byId("drop").hidden = true;
};
document.ondrop = (event) => {
  byId("drop").hidden = true;
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  attach(event.dataTransfer.files);
};
