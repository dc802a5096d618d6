"use strict";
// Whatever the agent reports goes into the page as a text node, never as markup.

const REFRESH_MS = 1000;
const PATIENCE_MS = 10_000;
const SAMPLES = 60;
const RATE_SAMPLES = 4;
const FATES = { lost: ["Lost", "bad"], dead_lettered: ["Dead-lettered", "warn"], refused: ["Refused", ""], filtered: ["Filtered", ""] };

/** The recent counts of each component, by label. */
let histories = new Map();
let latest = null;

const byId = (id) => document.getElementById(id);
const label = (component) => `${component.role} ${component.name}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const count = (number) => Math.round(number).toLocaleString("en-US");
const perSecond = (rate) => (rate > 0 && rate < 10 ? rate.toFixed(1) : count(rate));

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter((child) => child != null));
  return node;
}

function drawing(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  const [size, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

function remember(status) {
  histories = new Map(status.components.map((component) => {
    const sample = { at: status.uptime, in: component.in, out: component.out, queued: component.queue?.events ?? 0 };
    // Counts start again when the agent or the component does.
    const earlier = (histories.get(label(component)) ?? []).filter((old) => old.at < sample.at && old.in <= sample.in && old.out <= sample.out);
    return [label(component), [...earlier, sample].slice(-SAMPLES)];
  }));
}

const slope = (from, to, field) => (from === to ? 0 : (to[field] - from[field]) / (to.at - from.at));

function rate(component, field) {
  const samples = histories.get(label(component)).slice(-RATE_SAMPLES);
  return slope(samples[0], samples.at(-1), field);
}

function sparkline(values) {
  const top = Math.max(...values, 1);
  const points = values.map((value, index) => `${(100 * index) / Math.max(values.length - 1, 1)},${24 - (22 * value) / top}`).join(" ");
  const shapes = values.length > 1 ? [drawing("polygon", { points: `0,24 ${points} 100,24` }), drawing("polyline", { points })] : [];
  return drawing("svg", { viewBox: "0 0 100 24", preserveAspectRatio: "none", "aria-hidden": true }, ...shapes);
}

const fact = (name, value, tone = "") => (value == null ? null : element("div", "", element("dt", "", name), element("dd", tone, value)));

function figure(value, unit, trend) {
  return element("div", "figure row", element("p", "", element("b", "", value), element("span", "quiet", ` ${unit}`)), sparkline(trend));
}

function channelDetails(channel) {
  const { events, capacity, size, oldest, free, sync, healed, retained } = channel.queue;
  const share = capacity ? Math.min(events / capacity, 1) : 0;
  const samples = histories.get(label(channel));
  const growth = slope(samples[0], samples.at(-1), "queued");
  const fullIn = capacity > events && growth > 0 ? (capacity - events) / growth : Infinity;
  const level = element("div", "");
  level.style.width = `${100 * share}%`;
  return {
    top: [
      figure(count(events), "queued", samples.map((sample) => sample.queued)),
      capacity ? element("div", `fill ${share >= 0.9 ? "bad" : share >= 0.7 ? "warn" : ""}`, level) : null,
    ],
    facts: [
      fact("Fill", capacity ? `${Math.floor(100 * share)}% of ${count(capacity)}` : null),
      fact("Full at this rate in", fullIn < 3600 && samples.length >= SAMPLES / 6 ? duration(fullIn) : null, "warn"),
      fact("In / out per second", `${perSecond(rate(channel, "in"))} / ${perSecond(rate(channel, "out"))}`),
      fact("Backlog", size == null ? null : bytes(size)),
      fact("Oldest event", oldest == null ? null : duration(oldest)),
      fact("Mean sync", sync == null ? null : `${(1000 * sync).toFixed(1)} ms`),
      fact("Free disk", free == null ? null : bytes(free)),
      fact("Kept for replay", retained ? bytes(retained) : null),
      fact("Healed blocks", healed ? count(healed) : null, "warn"),
    ],
  };
}

function endDetails(component) {
  const [total, direction] = component.role === "source" ? ["Accepted", "To"] : ["Delivered", "From"];
  const samples = histories.get(label(component));
  const trend = samples.slice(1).map((sample, index) => slope(samples[index], sample, "out"));
  return {
    top: [figure(perSecond(rate(component, "out")), "events/s", trend)],
    facts: [fact(total, count(component.out)), fact(direction, component.channels.join(", "))],
  };
}

function condition({ failingFor, queue, state }) {
  if (failingFor != null) return [`failing for ${duration(failingFor)}`, "bad"];
  if (queue?.capacity && queue.events >= queue.capacity) return ["full", "bad"];
  return [state, state === "running" ? "good" : "quiet"];
}

function card(component) {
  const failing = component.failingFor != null;
  const [state, tone] = condition(component);
  const { top, facts } = component.role !== "channel" ? endDetails(component) : component.queue ? channelDetails(component) : { top: [], facts: [] };
  const fates = component.fates.map(({ fate, cause, events }) => fact(`${FATES[fate][0]}: ${cause.replaceAll("_", " ")}`, count(events), FATES[fate][1]));
  const lost = component.lostBytes.map(({ cause, size }) => fact(`Lost bytes: ${cause.replaceAll("_", " ")}`, bytes(size), "bad"));
  const title = element("div", "row", element("h3", "", component.name), element("span", "type quiet", component.type), element("span", `state ${tone}`, state));
  const node = element("article", failing ? "card failing" : "card", title, ...top, element("dl", "", ...facts, ...fates, ...lost));
  node.dataset.label = label(component);
  return node;
}

function drawLinks() {
  if (!latest) return;
  const origin = byId("flow").getBoundingClientRect();
  const boxes = new Map([...document.querySelectorAll(".card")].map((node) => [node.dataset.label, node.getBoundingClientRect()]));
  const paths = latest.components.flatMap((component) => component.channels.flatMap((channel) => {
    const ends = [boxes.get(label(component)), boxes.get(`channel ${channel}`)];
    const [from, to] = component.role === "source" ? ends : ends.reverse();
    if (!from || !to) return [];
    const [x1, x2] = [from.right - origin.left, to.left - origin.left];
    const [y1, y2] = [from, to].map((box) => box.top + 56 - origin.top);
    const look = component.failingFor != null ? "broken" : rate(component, "out") > 0 ? "busy" : "";
    return drawing("path", { class: look, d: `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}` });
  }));
  byId("links").replaceChildren(...paths);
}

const eventsThatWere = (kind, components) =>
  sum(components.flatMap((component) => component.fates).filter(({ fate }) => fate === kind).map(({ events }) => events));

function drawTotals(components, withRole) {
  const flow = (role) => perSecond(sum(withRole(role).map((component) => rate(component, "out"))));
  const fates = Object.entries(FATES).map(([kind, [name, tone]]) => {
    const events = eventsThatWere(kind, components);
    return fact(name, count(events), events ? tone : "");
  });
  const queued = count(sum(withRole("channel").map((channel) => channel.queue?.events ?? 0)));
  byId("totals").replaceChildren(fact("In per second", flow("source")), fact("Queued", queued), fact("Out per second", flow("sink")), ...fates);
}

function drawErrors(errors) {
  const rows = errors.map(({ of, age, message }) =>
    element("tr", "", element("td", "", element("b", "", of)), element("td", "quiet", `${duration(age)} ago`), element("td", "", message)));
  // Redrawing would undo the selection of someone who is copying a message.
  if (!getSelection().isCollapsed && byId("errors").contains(getSelection().anchorNode)) return;
  byId("errors").replaceChildren(...rows);
  byId("trouble").hidden = !rows.length;
}

function announce(text, tone) {
  // A screen reader says the text again whenever it is set.
  if (byId("verdict").textContent !== text) byId("verdict").textContent = text;
  byId("verdict").className = tone;
  document.title = `${text} · ${latest?.agent ?? ""} · logchute`;
}

function draw(status) {
  const withRole = (role) => status.components.filter((component) => component.role === role);
  byId("agent").textContent = status.agent;
  byId("version").textContent = `logchute ${status.version}, up for ${duration(status.uptime)}`;
  const failing = status.components.filter((component) => component.failingFor != null).map(label);
  const lost = eventsThatWere("lost", status.components);
  const lostBytes = sum(status.components.flatMap((component) => component.lostBytes).map(({ size }) => size));
  if (failing.length) announce(`Failing: ${failing.join(", ")}`, status.healthy ? "warn" : "bad");
  else if (status.reloadFailed) announce("Running on an older configuration", "warn");
  else if (lost) announce(`Running, with ${count(lost)} lost`, "warn");
  else if (lostBytes) announce(`Running, with up to ${bytes(lostBytes)} lost`, "warn");
  else announce("Healthy", "good");
  drawTotals(status.components, withRole);
  for (const role of ["source", "channel", "sink"]) byId(role).replaceChildren(...withRole(role).map(card));
  drawErrors(status.errors);
  drawLinks();
}

async function refresh() {
  const answer = fetch("status", { signal: AbortSignal.timeout(PATIENCE_MS) });
  const status = await answer.then((response) => response.json()).catch(() => null);
  setTimeout(refresh, REFRESH_MS);
  document.body.className = status ? "" : "stale";
  if (!status) return announce("No answer from the agent", "bad");
  latest = status;
  remember(status);
  draw(status);
}

addEventListener("resize", drawLinks);
refresh();
