// Calls to the server, with the API key.

const root = rootOf("");
byId("docs").href = `${root}/docs`;

/** Settles once a key has been typed. All calls that were refused wait for the same one. */
let keyTyped = null;

function askForKey() {
  keyTyped ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-hint").textContent = memory.get("key")
      ? "That key was refused. Try another."
      : "Enter one of its API keys. It is kept until this tab closes.";
    dialog.onclose = () => keyTyped && dialog.showModal(); // Nothing works without a key.
    byId("key-form").onsubmit = (event) => {
      event.preventDefault();
      memory.set("key", byId("key").value.trim());
      event.target.reset();
      keyTyped = null;
      dialog.close();
      resolve();
    };
    dialog.showModal();
  });
  return keyTyped;
}

/** Returns a successful response, or throws the server's message. */
async function post(path, body, signal) {
  for (;;) {
    const key = memory.get("key");
    const response = await fetch(root + path, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
      body: body && JSON.stringify(body),
      signal,
    });
    if (response.ok) return response;
    const answer = await response.json().catch(() => null);
    // Behind a proxy, the page's origin may be one that the server takes only with a key.
    if (response.status !== 401 && !(response.status === 403 && path === "/status")) {
      throw new Error(answer?.error?.message ?? `The server answered ${response.status}.`);
    }
    if (key !== memory.get("key")) continue;
    const typed = askForKey();
    if (answer?.error?.message) byId("key-hint").textContent = answer.error.message;
    await typed;
  }
}

/** Yields the JSON of each server-sent event. Throws if the stream fails or breaks off. */
async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The connection closed before the reply ended.");
    const lines = (pending + value).split("\n");
    pending = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const event = JSON.parse(line.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

/** The latest answer of /status. */
let server = null;
