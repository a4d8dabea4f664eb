// The side panel: plots of the last minute's load, and the latest errors.

const POINTS = 60; // One a second.

function svg(tag, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...children);
  return element;
}

/** One or two series over time, on a scale from 0 to their peak, or to `least` if that is more. */
class Plot {
  constructor(title, formats, least = 1) {
    this.least = least;
    this.series = formats.map((format) => ({
      format,
      values: [],
      label: make("b"),
      area: svg("polygon"),
      line: svg("polyline"),
    }));
    const chart = svg("svg", ...this.series.map(({ area, line }) => svg("g", area, line)));
    chart.setAttribute("viewBox", `0 -0.1 ${POINTS - 1} 1.13`);
    chart.setAttribute("preserveAspectRatio", "none");
    chart.setAttribute("aria-hidden", "true");
    const labels = make("span.row", {}, ...this.series.map(({ label }) => label));
    const caption = make("figcaption.row", {}, make("span.muted", {}, title), labels);
    this.peak = make("span.peak.muted");
    byId("plots").append(make("figure.plot", {}, caption, this.peak, chart));
  }

  add(...values) {
    this.series.forEach((each, i) => (each.values = [...each.values, values[i]].slice(-POINTS)));
    const peak = Math.max(...this.series.flatMap((each) => each.values));
    const top = Math.max(this.least, peak);
    this.peak.textContent = peak > 0 ? `peak ${formatNumber(peak, peak < 10 ? 1 : 0)}` : "";
    for (const { values: all, format, label, area, line } of this.series) {
      const first = POINTS - all.length;
      const points = all.map((value, i) => `${first + i},${1 - value / top}`).join(" ");
      label.textContent = format(all.at(-1));
      line.setAttribute("points", points);
      area.setAttribute("points", `${first},1.1 ${points} ${POINTS - 1},1.1`);
    }
  }
}

const perSecond = (value) => `${formatNumber(value, value < 10 ? 1 : 0)} / s`;
const plots = {
  requests: new Plot("Requests", [(n) => `${n} running`, (n) => `${n} waiting`]),
  output: new Plot("Output tokens", [perSecond]),
  prompt: new Plot("Prompt tokens", [perSecond]),
  cache: new Plot("KV cache", [(percent) => `${formatNumber(percent, 1)}%`], 100),
};

function showErrors(errors) {
  const itemOf = ({ time, route, status, type, message }) => {
    const when = make("time.muted", {}, new Date(time * 1000).toLocaleTimeString());
    const head = make("div.row", {}, make("b.bad", {}, `${status}`), make("code", {}, route), when);
    return make("li", {}, head, make("p.muted", {}, message ?? `${type}. Its message is private.`));
  };
  const items = errors.length ? errors.map(itemOf) : [make("li.muted", {}, "None.")];
  byId("errors").replaceChildren(...items);
}

function showHealth(text, isWell) {
  Object.assign(byId("health"), { textContent: text, className: isWell ? "muted" : "bad" });
}

function showStatus(now, before) {
  byId("model").textContent = `${now.model} · ${formatNumber(now.max_model_len)} tokens of context`;
  document.title = `${now.model} · foveal`;
  showHealth(now.healthy ? `version ${now.version}` : "the engine has stopped", now.healthy);
  byId("attach").hidden = !now.takes_media;
  if (!now.takes_media) {
    byId("welcome").firstElementChild.textContent = "Talk to the model";
    byId("welcome-hint").textContent = "It takes only text.";
  }
  const rate = (name) =>
    before ? Math.max(0, now[name] - before[name]) / ((now.time - before.time) / 1000) : 0;
  plots.requests.add(now.running, now.waiting);
  plots.output.add(rate("generated_tokens"));
  plots.prompt.add(rate("computed_prompt_tokens"));
  plots.cache.add(100 * now.cache_usage);
  if (now.error_count !== before?.error_count) showErrors(now.errors);
}

async function watchServer() {
  try {
    if (!document.hidden || !server) {
      const now = { ...(await (await post("/status")).json()), time: performance.now() };
      showStatus(now, server);
      server = now;
    }
  } catch {
    showHealth("not reachable", false);
  }
  setTimeout(watchServer, 1000);
}

byId("toggle-panel").onclick = ({ target }) => {
  target.ariaExpanded = document.body.classList.toggle("shows-panel");
};
watchServer();
