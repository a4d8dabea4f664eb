// Attached files, and what the model sees of them. /tokenize tells that before anything is sent.

const VIDEO_NAME = /\.(mp4|m4v|mov|mkv|webm|avi|flv|ts|mts|m2ts|mpe?g|wmv|3gp|ogv)$/i;

const formatSize = (size) => `${size.width}×${size.height}`;

function formatTime(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function describeSizes(entry) {
  const tiles = entry.tiles > 1 ? `${entry.tiles} tiles of ` : "";
  const [sent, used] = [formatSize(entry.sent), tiles + formatSize(entry.used)];
  return sent === used ? sent : `${sent} → ${used}`;
}

/** An entry of `media` as its views: one for the image, or one for each page or frame. */
function viewsOf(entry) {
  if (entry.pages) {
    return entry.pages.map((page) => ({
      ...page,
      caption: `Page ${page.page} · ${formatCount(page.tokens, "token")}`,
    }));
  }
  if (!entry.timestamps) return [{ ...entry, caption: "" }];
  const tokens = `${formatNumber(entry.tokens / entry.timestamps.length, 1)} tokens`;
  return entry.timestamps.map((seconds, i) => ({
    ...entry,
    pictures: entry.pictures.slice(i * entry.tiles, (i + 1) * entry.tiles),
    caption: `${formatTime(seconds)} · ${tokens}`,
  }));
}

/** A view's pictures. Tiles that were cut from a grid are laid out as that grid. */
function pictureOf(view) {
  const images = view.pictures.map((src) => make("img", { src, alt: "", decoding: "async" }));
  const picture = make("span.picture");
  const columns = view.tile_columns;
  if (columns) {
    const rows = (images.length - 1) / columns;
    const row = () => make("span", {}, ...images.splice(0, columns));
    picture.style.setProperty("--rows", rows);
    picture.append(make("span.mosaic", {}, ...Array.from({ length: rows }, row)));
  }
  picture.append(...images);
  return picture;
}

function openViewer(name, views, first) {
  const viewer = byId("viewer");
  let index = first;
  const step = (by) => {
    index = (index + by + views.length) % views.length;
    const view = views[index];
    const caption = [name, view.caption, describeSizes(view)].filter(Boolean);
    byId("viewer-caption").textContent = caption.join(" · ");
    byId("viewer-picture").replaceChildren(pictureOf(view));
  };
  for (const [id, by] of [["viewer-previous", -1], ["viewer-next", 1]]) {
    Object.assign(byId(id), { hidden: views.length === 1, onclick: () => step(by) });
  }
  viewer.onkeydown = ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") step(key === "ArrowLeft" ? -1 : 1);
  };
  viewer.onclick = ({ target }) => {
    if (target === viewer || target === byId("viewer-close")) viewer.close();
  };
  step(0);
  viewer.showModal();
}

function readAsDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

class Attachment {
  constructor(file, onRemove) {
    this.name = file.name;
    this.isVideo = file.type.startsWith("video/") || VIDEO_NAME.test(file.name);
    this.url = readAsDataUrl(file);

    const onchange = () => this.inspect();
    this.low = make("input", { type: "checkbox", onchange });
    this.pages = make("input", { type: "text", placeholder: "1-3,7", onchange });
    this.pages.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // It applies the pages, and does not send the message.
      byId("prompt").focus();
    };
    const isDocument = /\.(pdf|tiff?)$/i.test(file.name) || file.type === "application/pdf";
    const remove = () => {
      this.request.abort();
      onRemove(this);
    };
    this.controls = make(
      "span.row.controls",
      {},
      isDocument && make("label.check", {}, "Pages", this.pages),
      make("label.check", {}, this.low, "Low detail"),
      make("button.quiet", { type: "button", ariaLabel: `Remove ${file.name}`, onclick: remove }, "✕"),
    );
    this.summary = make("span.muted");
    this.problem = make("p.bad", { role: "alert", hidden: true });
    this.strip = make("div.strip");
    const head = make("div.row", {}, make("span.name", {}, file.name), this.summary, this.controls);
    this.element = make("div.attachment", {}, head, this.problem, this.strip);
    this.inspect();
  }

  /** The file as a part of a message. */
  async part() {
    const type = this.isVideo ? "video_url" : "image_url";
    const pages = this.pages.value.trim();
    return {
      type,
      [type]: { url: await this.url, ...(this.low.checked && { detail: "low" }) },
      ...(pages && { media_io_kwargs: { pdf: { pages } } }),
    };
  }

  /** The count comes first, since it is quick. Pictures follow only if the model can take them. */
  async inspect() {
    this.request?.abort();
    const { signal } = (this.request = new AbortController());
    this.summary.textContent = "reading…";
    this.problem.hidden = true;
    this.strip.replaceChildren();
    try {
      const messages = [{ role: "user", content: [await this.part()] }];
      const ask = async (return_media) =>
        (await post("/tokenize", { messages, return_media }, signal)).json();
      const { media, max_model_len } = await ask(true);
      this.describe(media[0]);
      if (media[0].tokens >= max_model_len) {
        throw new Error(
          `The context holds ${formatNumber(max_model_len)} tokens. Choose fewer pages, or low detail.`,
        );
      }
      this.show(viewsOf((await ask({ pictures: true })).media[0]));
    } catch (error) {
      if (signal.aborted) return;
      if (this.summary.textContent === "reading…") this.summary.textContent = "";
      this.problem.textContent = error.message.replace(/^messages\S*: /, "");
      this.problem.hidden = false;
    }
  }

  describe(entry) {
    this.summary.textContent = [
      entry.pages &&
        (entry.pages.length < entry.page_count ? `${entry.pages.length} of ` : "") +
          formatCount(entry.page_count, "page"),
      entry.timestamps && formatCount(entry.timestamps.length, "frame"),
      describeSizes(entry),
      formatCount(entry.tokens, "token"),
    ].filter(Boolean).join(" · ");
  }

  show(views) {
    const buttonOf = (view, i) => {
      const ariaLabel = `Enlarge ${this.name} ${view.caption}`;
      const onclick = () => openViewer(this.name, views, i);
      return make("button.view", { type: "button", ariaLabel, onclick }, pictureOf(view), view.caption);
    };
    this.strip.classList.toggle("frames", "timestamps" in views[0]);
    this.strip.replaceChildren(...views.map(buttonOf));
  }
}
