// Markdown within a line. What isn't understood stays as it was written, HTML included.

import { element } from "./dom.js";

const DEEPEST = 6;
const SAFE_PROTOCOLS = ["http:", "https:", "mailto:"];

// Each span has a greatest length, so that a mark that is never closed costs little.
const SPANS = new RegExp(
  [
    /\\(?<escaped>[\\`*_~|#<>!.+-])/,
    /(?<!`)(?<ticks>`{1,3})(?!`)(?<code>.{1,1000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]\n]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"\n]{0,200}")?\)/,
    /(?<address>\bhttps?:\/\/[^\s<>()"`*]{0,2000}[^\s<>()"`*.,;:!?'\]])/,
    /\*\*(?=\S)(?<strong>.{1,1000}?)(?<=\S)\*\*(?!\*)/,
    /(?<![\w*])\*(?![\s*])(?<starred>(?:[^*]|\*\*[^*]{1,200}\*\*){1,1000}?)(?<=\S)\*(?![\w*])/,
    /(?<!\w)_(?![\s_])(?<underlined>[^_]{1,1000}?)(?<=\S)_(?!\w)/,
    /~~(?=\S)(?<struck>.{1,1000}?)(?<=\S)~~/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);

export function inline(text, depth = 0) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let position = 0;
  for (const match of text.matchAll(SPANS)) {
    nodes.push(text.slice(position, match.index), span(match, depth + 1));
    position = match.index + match[0].length;
  }
  return [...nodes, text.slice(position)];
}

function span(match, depth) {
  const { escaped, code, label, target, address, strong, starred, underlined, struck } =
    match.groups;
  if (escaped) return escaped;
  if (code) return element("code", {}, code);
  if (address) return link(address, [address]) ?? address;
  // An image becomes a link: loading it would tell its host what the model wrote in the address.
  if (target) return link(target, inline(label || target, depth)) ?? match[0];
  if (strong) return element("strong", {}, inline(strong, depth));
  if (struck) return element("del", {}, inline(struck, depth));
  return element("em", {}, inline(starred ?? underlined, depth));
}

function link(target, children) {
  let url;
  try {
    url = new URL(target);
  } catch {
    return null;
  }
  if (!SAFE_PROTOCOLS.includes(url.protocol)) return null;
  const attributes = {
    href: url.href,
    title: url.href,
    target: "_blank",
    rel: "noopener noreferrer",
  };
  return element("a", attributes, children);
}
