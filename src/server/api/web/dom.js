// What the page and /docs share. The server joins a page's scripts into one, in their order.
"use strict";

/** The server's root as the browser sees it, with any prefix that a proxy adds. */
const rootOf = (pagePath) =>
  location.origin + location.pathname.replace(/\/$/, "").replace(new RegExp(`${pagePath}$`), "");

const byId = (id) => document.getElementById(id);

/** Makes an element from "tag.class.class". Strings among the children become text, never markup. */
function make(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

const formatNumber = (value, digits = 0) =>
  value.toLocaleString("en", { maximumFractionDigits: digits });

const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/** Keeps values for the life of the tab, or of the page where the browser forbids storage. */
const memory = {
  values: new Map(),
  get(name) {
    try {
      return sessionStorage.getItem(`foveal-${name}`);
    } catch {
      return this.values.get(name);
    }
  },
  set(name, value) {
    try {
      sessionStorage.setItem(`foveal-${name}`, value);
    } catch {
      this.values.set(name, value);
    }
  },
};

const theme = document.documentElement.dataset;
theme.theme = memory.get("theme") ?? "";
byId("theme").onclick = () => {
  const isDark = theme.theme
    ? theme.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  memory.set("theme", (theme.theme = isDark ? "light" : "dark"));
};
