// Polls /state and draws it. What the server sends enters the page only as text nodes and attribute values.

const period = 2; // seconds, as the samples of spandrel.throughput

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = id => document.getElementById(id);

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const plain = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const count = n => n?.toLocaleString("en") ?? "";
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

function duration(ms) {
  if (ms == null) return "";
  if (ms >= 1000) return `${plain(ms / 1000)} s`;
  return ms >= 1 || ms === 0 ? `${plain(ms)} ms` : `${plain(ms * 1000)} µs`;
}

function size(bytes) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${plain(bytes / 1024 ** unit)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

// Each column is [heading, class, the cell of a row].
function table(id, rows, columns, none) {
  const cell = (tag, style, value) => html(tag, style.includes("wide") ? { class: style, title: value } : { class: style }, value);
  byId(id).replaceChildren(rows.length === 0 ? html("p", { class: "none" }, none) : html("table", {},
    html("tr", {}, ...columns.map(([heading, style]) => cell("th", style, heading))),
    ...rows.map(row => html("tr", {}, ...columns.map(([, style, value]) => cell("td", style, value(row) ?? ""))))));
}

function chart(id, samples, series, format) {
  const [left, right, top, bottom] = [46, 356, 8, 108];
  const end = samples.at(-1)?.time ?? 0;
  const span = Math.min(300, Math.max(60, Math.ceil((end - (samples[0]?.time ?? 0)) / 60) * 60));
  const shown = samples.filter(s => s.time >= end - span);
  const highest = Math.max(0, ...shown.flatMap(s => Object.values(series).map(column => s[column]))) || 1;
  const power = 10 ** Math.floor(Math.log10(highest));
  const scale = [1, 2, 4, 6, 8, 10].map(step => step * power).find(limit => limit >= highest);
  const x = time => right - (end - time) / span * (right - left);
  const y = value => bottom - value / scale * (bottom - top);
  // A line breaks where there is no value, or no sample.
  const line = column => shown.map((s, i) => {
    const joined = shown[i - 1]?.[column] != null && s.time - shown[i - 1].time < 1.5 * period;
    return s[column] == null ? "" : `${joined ? "L" : "M"}${x(s.time).toFixed(1)} ${y(s[column]).toFixed(1)}h0`;
  }).join("");
  byId(id).replaceChildren(
    svg("svg", { viewBox: "0 0 360 124", role: "img", "aria-label": `${id} over the last ${span} seconds` },
      ...[0, scale / 2, scale].flatMap(value => [
        svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: left - 5, y: y(value) + 3, "text-anchor": "end" }, format(value))]),
      svg("text", { x: left, y: 121 }, `${span / 60} min ago`),
      svg("text", { x: right, y: 121, "text-anchor": "end" }, "now"),
      ...Object.values(series).map((column, i) => svg("path", { class: `series${i}`, d: line(column) }))),
    html("div", { class: "legend" }, ...Object.entries(series).map(([name, column], i) => {
      const latest = shown.at(-1)?.[column];
      return html("span", { class: `series${i}` }, `${name} `, html("b", {}, latest == null ? "–" : format(latest)));
    })));
}

function health(good, text) {
  fill(byId("health"), { class: good ? "good" : "bad" }, []).replaceChildren(text);
}

function drawCluster({ nodes, ranges }) {
  const down = nodes.filter(n => !n.live).length;
  const leaderless = ranges.filter(r => r.leader == null).length;
  health(down + leaderless === 0, [
    down ? `${down} of ${plural(nodes.length, "node")} down` : `${plural(nodes.length, "node")} live`,
    plural(ranges[0]?.total ?? 0, "range") + (ranges[0]?.total > ranges.length ? ` (${ranges.length} shown)` : ""),
    ...leaderless ? [`${leaderless} with no leader`] : [],
    size(ranges[0]?.total_bytes ?? 0),
  ].join(" · "));
  table("nodes", nodes, [
    ["Node", "number", n => n.id],
    ["Health", "", n => html("span", { class: n.live ? "good" : "bad" }, (n.live ? "live" : "down") + (n.state === "active" ? "" : `, ${n.state}`))],
    ["SQL address", "", n => n.sql_address],
    ["Locality", "wide", n => n.locality],
    ["Replicas", "number", n => n.live ? count(n.replicas) : ""],
    ["Leaders", "number", n => n.live ? count(n.leaders) : ""],
  ], "No nodes.");
  const mark = (r, n) => r.leader === n.id ? "●" : r.replicas.includes(n.id) ? "○" : r.read_replicas.includes(n.id) ? "◌" : "";
  table("ranges", ranges, [
    ["Range", "number", r => html("span", { title: `starts at ${r.start_key}` }, r.id)],
    ["Tables", "wide", r => r.tables.map(name => name.replace(/^public\./, "")).join(", ")],
    ["Size", "number", r => size(r.bytes)],
    ["Req/s", "number", r => short(r.requests_per_second)],
    ...nodes.map(n => [`n${n.id}`, "mark", r => html("span", { class: n.live ? "" : "bad" }, mark(r, n))]),
  ], "No range has a replica on a live node.");
}

function drawWork(state) {
  const query = ["Statement", "wide code", row => row.query];
  table("statements", state[byId("order").value], [
    query,
    ["Calls", "number", s => count(s.calls)],
    ["Mean", "number", s => duration(s.mean_exec_time)],
    ["Longest", "number", s => duration(s.max_exec_time)],
    ["Total", "number", s => duration(s.total_exec_time)],
  ], "No statement has run yet.");
  const age = row => row.seconds == null ? "" : duration(Math.max(0, row.seconds) * 1000);
  table("waits", state.waits, [
    ["Process", "number", w => w.pid], ["Waits for", "", w => w.blockers.join(", ")], ["Time", "number", age], query,
  ], "Nothing is waiting for a lock.");
  const drains = state.nodes.filter(n => n.state !== "active").map(n => ({ job: `${n.state} node ${n.id}` }));
  table("jobs", [...drains, ...state.jobs], [
    ["Process", "number", j => j.pid], ["Job", "", j => j.job], ["Rows", "number", j => count(j.rows)], ["Time", "number", age], query,
  ], "No backup, schema change, COPY, drain or long transaction is running.");
}

function draw(state) {
  const [{ role, database, databases }] = state.session;
  byId("role").replaceChildren(role);
  if (byId("database").length === 0) {
    byId("database").append(...[...new Set([database, ...databases ?? []])].map(name => html("option", { value: name }, name)));
  }
  chart("throughput", state.throughput, { statements: "statements", commits: "commits", errors: "errors" }, short);
  chart("latency", state.throughput, { p50: "p50_ms", p95: "p95_ms", p99: "p99_ms" }, duration);
  chart("uncertainty", state.throughput, { "widest of any node": "uncertainty_ms" }, duration);
  drawCluster(state);
  drawWork(state);
}

let latest;

async function poll() {
  try {
    if (!document.hidden || !latest) {
      // The origin leaves out any password in the page's own URL, which fetch would refuse.
      const response = await fetch(new URL(`state${location.search}`, location.origin + location.pathname));
      if (!response.ok) throw new Error(await response.text());
      draw(latest = await response.json());
      document.querySelector("main").classList.remove("stale");
    }
  } catch (error) {
    health(false, `This node does not answer: ${error.message}`);
    document.querySelector("main").classList.add("stale");
  }
  setTimeout(poll, period * 1000);
}

byId("order").addEventListener("change", () => latest && drawWork(latest));
byId("database").addEventListener("change", event => { location.search = new URLSearchParams({ database: event.target.value }); });
poll();
