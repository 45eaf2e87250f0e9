// Names come from clients, so they reach the page as text nodes only, never as markup.
const REFRESH_MS = 3000;
const TOPICS_SHOWN = 40;
const REPLICAS_SHOWN = 36;
const STEPS = 120;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function fill(id, children) {
  const section = document.getElementById(id);
  const scrolled = section.querySelector(".scroll")?.scrollLeft;
  section.hidden = children.length === 0;
  section.lastElementChild.replaceChildren(...children);
  section.querySelector(".scroll")?.scrollTo(scrolled ?? 0, 0);
}

// Control characters, and those that turn text around, are shown as escapes.
const harmless = (text) => text.replace(/[\p{Cc}\p{Cf}]/gu, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);
const orDash = (value, show) => (value === null || value === undefined ? "–" : show(value));
const count = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const name = (text) => make("div", "name", harmless(text));

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${count(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function span(seconds) {
  const [length, unit] = [[86400, "days"], [3600, "h"], [60, "min"]].find(([it]) => seconds >= 2 * it) ?? [1, "s"];
  return `${count(Math.floor(seconds / length))} ${unit}`;
}

function table(heading, rows) {
  const row = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  return make("div", "scroll", make("table", "", row("th", heading), ...rows.map((cells) => row("td", cells))));
}

function problem({ level, text, next_step }) {
  const step = harmless(next_step).split("`").map((part, index) => (index % 2 ? make("code", "", part) : part));
  return make("li", level, make("p", "", harmless(text)), make("p", "quiet", "→ ", ...step));
}

function nodeCard(site, node) {
  const roles = [[site.quorum.controller === node.id, "controller"], [node.voter, "voter"], [node.witness, "witness"], [node.leaving, "leaving"]];
  const { vitals } = node;
  const facts = [
    ["Address", orDash(node.address, harmless)],
    ["Role", roles.filter(([has]) => has).map(([, role]) => role).join(", ") || "broker"],
    ["Leads", `${node.leaders} of ${node.replicas}`],
  ];
  if (vitals) {
    facts.push(
      ["Disk", `${size(vitals.used_bytes)} of ${size(vitals.limit_bytes)}`],
      ["Full in", orDash(vitals.full_in_seconds, span)],
      ["Flash a day", orDash(vitals.flash_bytes_per_day, size)],
      ["Clock", vitals.date_synchronised ? "trusted" : "not trusted"],
      ["Up for", span(vitals.uptime_seconds)],
    );
  }
  const list = make("dl", "", ...facts.flatMap(([title, value]) => [make("dt", "", title), make("dd", "", value)]));
  return make("div", `card ${node.state}`, make("h3", "", `Node ${node.id}`, make("span", "toned", node.state)), list);
}

function chart(title, values, show) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  const peak = Math.max(...values, 0);
  const steps = values.map((value) => `V${40 - (40 * value) / (peak || 1)}h1`);
  path.setAttribute("d", `M${STEPS - values.length} 40${steps.join("")}V40z`);
  svg.setAttribute("viewBox", `0 0 ${STEPS} 40`);
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  svg.append(path);
  const caption = make("figcaption", "", make("span", "quiet", title), make("b", "", orDash(values.at(-1), show)));
  return make("figure", "card", caption, svg, make("small", "quiet", `peak ${show(peak)}`));
}

const MARKS = { leader: "leader", follower: "in sync", behind: "out of sync", offline: "offline" };

function replicasOn(topic, id) {
  const markOf = ({ leader, in_sync }) => {
    if (leader === null) return "offline";
    if (leader === id) return "leader";
    return in_sync.includes(id) ? "follower" : "behind";
  };
  const held = topic.partitions.flatMap((partition, index) => (partition.replicas.includes(id) ? [[index, markOf(partition)]] : []));
  const isAmiss = ([, mark]) => Number(mark === "behind" || mark === "offline");
  if (held.length > REPLICAS_SHOWN) held.sort((a, b) => isAmiss(b) - isAmiss(a));
  const marks = held.slice(0, REPLICAS_SHOWN).map(([index, mark]) => {
    return Object.assign(make("i", mark), { title: `partition ${index}: ${MARKS[mark]}` });
  });
  return make("div", "", ...marks, held.length > marks.length ? ` +${held.length - marks.length}` : "");
}

function map({ partitions, topics, nodes, quorum }) {
  const isAmiss = (topic) => Number(topic.partitions.some((it) => it.in_sync.length < it.replicas.length));
  const shown = [...topics].sort((a, b) => isAmiss(b) - isAmiss(a) || a.internal - b.internal).slice(0, TOPICS_SHOWN);
  const ids = nodes.filter((node) => !node.witness).map((node) => node.id);
  const rows = shown.map((topic) => [name(topic.name), ...ids.map((id) => replicasOn(topic, id)), orDash(topic.bytes, size)]);
  const totals = `${count(partitions.total)} in all, ${count(partitions.under_replicated)} under-replicated, ${count(partitions.offline)} offline.`;
  const summary = make("p", "", `${totals} Voters up: ${quorum.voters_up} of ${quorum.voters}.`);
  if (rows.length === 0) return [summary];
  const legend = make("p", "quiet legend", ...Object.entries(MARKS).flatMap(([mark, text]) => [make("span", "", make("i", mark), ` ${text}`), " "]));
  const more = make("p", "quiet", topics.length > shown.length ? `and ${count(topics.length - shown.length)} more topics` : "");
  return [summary, legend, table(["Topic", ...ids.map((id) => `Node ${id}`), "Size"], rows), more];
}

function groups({ groups, more_groups }) {
  const row = (it) => [name(it.name), orDash(it.lag, count), it.state, count(it.members), name(it.client_ids.join(", "))];
  const more = make("p", "quiet", more_groups ? `and ${count(more_groups)} more` : "");
  if (more_groups === null) more.append("The groups whose coordinator is missing are not known.");
  return groups.length || more_groups === null ? [table(["Group", "Lag", "State", "Members", "Clients"], groups.map(row)), more] : [];
}

function uplink({ forwarder, delivery, topics }) {
  if (forwarder === null) return [];
  const shown = [...topics].sort((a, b) => b.failing - a.failing || b.backlog - a.backlog).slice(0, TOPICS_SHOWN);
  const row = (it) => [
    name(it.name),
    make("span", it.failing ? "degraded toned" : "", orDash(it.backlog, count)),
    orDash(it.oldest_unsent_seconds, span),
    orDash(it.last_success_seconds_ago, (seconds) => `${span(seconds)} ago`),
    count(it.dropped),
  ];
  const title = make("p", "", `Node ${forwarder} is the forwarder${delivery ? `, ${delivery}` : ""}.`);
  return [title, table(["Topic", "Backlog", "Oldest", "Last sent", "Dropped"], shown.map(row))];
}

function announce(tone, verdict, summary) {
  document.getElementById("banner").className = tone;
  document.getElementById("verdict").textContent = verdict;
  const line = document.getElementById("summary");
  // A screen reader says it at each change.
  if (line.textContent !== summary) line.textContent = summary;
  document.title = `${verdict} · pipit`;
}

function show(site) {
  const { verdict, history, problems } = site;
  announce(verdict, verdict[0].toUpperCase() + verdict.slice(1), harmless(site.summary));
  document.getElementById("asked").textContent = `As node ${site.node} saw it at ${new Date().toLocaleTimeString()}`;
  fill("problems", problems.filter((it) => it.level !== "note").map(problem));
  fill("notes", problems.filter((it) => it.level === "note").map(problem));
  fill("nodes", site.nodes.map((node) => nodeCard(site, node)));
  const perSecond = (bytes) => `${size(bytes)}/s`;
  fill("charts", [
    chart("Records in", history.records_in_per_second, (rate) => `${count(rate)}/s`),
    chart("To consumers", history.bytes_out_per_second, perSecond),
    chart("Flash writes", history.flash_bytes_per_second, perSecond),
    chart("Disk used", history.used_bytes, size),
  ]);
  fill("map", map(site));
  fill("groups", groups(site));
  fill("uplink", uplink(site.uplink));
}

async function ask() {
  // A password in the page's own address would make the request invalid.
  const address = new URL("status.json", location.origin + location.pathname);
  const response = await fetch(address, { signal: AbortSignal.timeout(2 * REFRESH_MS) }).catch(() => null);
  if (!response) throw new Error("this node does not answer; check it, or open another node's page");
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function refresh() {
  if (!document.hidden) {
    try {
      show(await ask());
      document.body.className = "";
    } catch (error) {
      announce("failing", "No status", error.message);
      document.body.className = "stale";
    }
  }
  setTimeout(refresh, document.hidden ? 500 : REFRESH_MS);
}

refresh();
