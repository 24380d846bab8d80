const byId = id => document.getElementById(id);
const {cases, statuses, dtypes, faults} = JSON.parse(byId("data").textContent);
const [filter, verdict, table, grid, more] = ["filter", "verdict", "cases", "grid", "more"].map(byId);
const isDiff = statuses.includes("worse"), PAGE = 200, GRID_ROWS = 250;
// For each status, its mark and its hue in the overview.
const LOOKS = {
  error: ["!", 4], fail: ["✗", 4], known: ["~", 42], skipped: ["–", null], measured: ["·", 211], pass: ["✓", 145],
  worse: ["▲", 4], better: ["▼", 145], "changed in bits": ["≠", 42], new: ["+", 211], gone: ["–", null], same: ["=", null],
};

// Text only ever enters the page as text nodes.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const latest = item => item.sides.findLast(Boolean);
const rank = item => statuses.indexOf(item.status);
const kind = status => status.split(" ")[0];
const used = item => latest(item).size / (latest(item).limit || 1);
const both = field => item => item.sides.map(side => side ? side[field] || "–" : "none").join(" → ");

// Each has a title, classes, a cell's text and what it sorts by.
const COLUMNS = [
  ["op", "", item => item.op, item => item.test + item.op],
  ["dtype", "", item => item.dtype],
  ["context", "wide", item => item.context],
  ...isDiff ? [
    ["max error", "number", both("error"), item => latest(item).size],
    ["verdict", "wide", both("verdict")],
    ["change", "status", item => item.status, rank],
  ] : [
    ["coverage", "number wide", item => latest(item).coverage, item => latest(item).count],
    ["max error", "number", item => latest(item).error, item => latest(item).size],
    ["bound", "number wide", item => latest(item).bound, item => latest(item).limit ?? 0],
    ["verdict", "status", item => item.status, rank],
  ],
  ["faults", "wide", item => latest(item).faults.join(", ")],
];

for (const item of cases) {
  const types = item.dtype.split(",").flatMap(dtype => dtypes[dtype] ?? dtype);
  const parts = item.test.split(/::|[/\[\]]/);
  const words = [item.op, item.context, item.test, ...parts, ...types, ...item.status.split(" "), ...latest(item).faults];
  item.words = words.filter(Boolean).map(word => word.toLowerCase());
}
const WORDS = new Set(cases.flatMap(item => item.words));

// A word that some case has must match whole, so that log is not log1p. Any other may be a part.
function matcher(word) {
  if (WORDS.has(word)) return item => item.words.includes(word);
  const pattern = word.split("*").map(part => part.replace(/\W/g, "\\$&")).join(".*");
  const expression = new RegExp(word.includes("*") ? `^${pattern}$` : pattern);
  return item => item.words.some(each => expression.test(each));
}

// The address holds all that is chosen, so that Back and a colleague's link show the same.
const chosen = () => new URLSearchParams(location.hash.slice(1));
const linkTo = item => `#${new URLSearchParams({case: item.id})}`;

function choose(changes) {
  const state = chosen();
  for (const [name, value] of Object.entries(changes)) value ? state.set(name, value) : state.delete(name);
  history.replaceState(null, "", `#${state}`);
}

let matching = [], listed = 0, overviewOf = null;

function show() {
  const state = chosen(), words = state.get("q") ?? "";
  if (filter.value != words) filter.value = words;
  verdict.value = state.get("verdict") ?? "";
  if (verdict.selectedIndex < 0) verdict.value = "";
  const tests = words.toLowerCase().split(/\s+/).filter(Boolean).map(matcher);
  matching = cases.filter(item => ["", item.status].includes(verdict.value) && tests.every(test => test(item)));
  byId("shown").value = `${matching.length} of ${cases.length} case${cases.length == 1 ? "" : "s"}`;
  if (overviewOf != (overviewOf = `${verdict.value}/${words}`)) showOverview();
  sort(state.get("sort") ?? "");

  const wanted = matching.findIndex(item => item.id == state.get("case"));
  if (wanted >= PAGE) matching.unshift(...matching.splice(wanted, 1));
  table.replaceChildren(table.tHead);
  listed = 0;
  list(PAGE);
  if (wanted >= 0) {
    const body = table.tBodies[wanted >= PAGE ? 0 : wanted];
    body.toggle();
    body.scrollIntoView();
    body.querySelector("button").focus({preventScroll: true});
  }
}

function sort(order) {
  const column = COLUMNS.find(([title]) => title == order.replace(/^-/, "")), down = order.startsWith("-");
  COLUMNS.forEach((each, index) => table.tHead.rows[0].cells[index].ariaSort = each != column ? null : down ? "descending" : "ascending");
  if (!column) return;
  const key = column[3] ?? column[2], collator = new Intl.Collator("en", {numeric: true});
  const compare = (a, b) => typeof a == "number" ? a - b : collator.compare(a, b);
  matching.sort((a, b) => (down ? -1 : 1) * compare(key(a), key(b)));
}

function list(count) {
  table.append(...matching.slice(listed, listed += count).map(rowOf));
  more.hidden = listed >= matching.length;
  more.textContent = `Show more (${matching.length - listed} left)`;
}

function rowOf(item) {
  const opener = make("button", {ariaExpanded: false}, item.op || "test");
  const cells = COLUMNS.map(([, classes, text]) => make("td", {className: classes.replace("status", kind(item.status))}, text(item)));
  cells[0].replaceChildren(opener, ...item.test ? [make("span", {className: "test"}, item.test)] : []);
  if (item.context != "jit") cells[0].append(make("span", {className: "test narrow"}, item.context));
  const body = make("tbody", {}, make("tr", {className: "case"}, ...cells));
  body.dataset.verdict = item.status;
  body.toggle = () => {
    const opens = body.rows.length == 1;
    opener.ariaExpanded = opens;
    if (opens) body.append(detailsOf(item));
    else body.rows[1].remove();
    fit(body);
    return opens;
  };
  body.rows[0].onclick = () => choose({case: body.toggle() && item.id});
  return body;
}

// Cells that a narrow screen hides must not be spanned, and a plot is as wide as its place.
function fit(scope) {
  const visible = [...table.tHead.rows[0].cells].filter(cell => cell.offsetWidth).length;
  for (const cell of scope.querySelectorAll("td.details")) cell.colSpan = visible;
  for (const canvas of scope.querySelectorAll("canvas")) canvas.paint();
}

function detailsOf(item) {
  const link = make("a", {href: linkTo(item)}, "Link to this case");
  const sides = item.sides.map((side, index) => make("div", {},
    ...isDiff ? [make("h2", {}, index ? "new" : "old")] : [],
    ...side ? sideOf(side) : [make("p", {}, "It is not in this report.")]));
  return make("tr", {}, make("td", {className: "details"},
    make("p", {}, link, " ", copyButton("Copy link", link.href, link)),
    ...item.reasons ? [make("pre", {}, item.reasons)] : [],
    make("div", {className: "sides"}, ...sides)));
}

function* sideOf(side) {
  if (side.plot) {
    const canvas = make("canvas", {role: "img", ariaLabel: `Largest ${side.plot.quantity} against the input`});
    canvas.paint = () => draw(canvas, side.plot, side.limit, faults);
    yield canvas;
  }
  yield make("pre", {}, side.summary);
  if (side.scores.length) yield make("dl", {className: "scores"}, ...side.scores.flatMap(([family, score]) => [
    make("dt", {}, family),
    make("dd", {}, make("meter", {max: side.limit * 1.25, low: side.limit / 2, high: side.limit, optimum: 0, value: score, ariaLabel: family})),
    make("dd", {className: score > side.limit ? "fail" : ""}, score > 1e300 ? "inf" : `${short(score)}x`),
  ]));
  for (const [note, command, module] of side.notes) {
    if (note) yield make("pre", {}, note);
    if (command) {
      const text = make("pre", {}, command);
      yield make("div", {className: "command"}, text, copyButton("Copy", command, text));
    }
    if (module) yield moduleOf(module, side.file);
  }
  if (side.drift.length) yield driftOf(side.drift);
}

function moduleOf(module, file) {
  const text = make("pre", {}, module), href = `data:text/plain;charset=utf-8,${encodeURIComponent(module)}`;
  return make("details", {className: "module"},
    make("summary", {}, "A StableHLO module that shows it, with inputs and results"),
    make("p", {}, copyButton("Copy module", module, text), " ", make("a", {className: "plain", href, download: file}, "Download")),
    text);
}

function driftOf(rows) {
  const drift = byId("drift").content.firstElementChild.cloneNode(true);
  drift.tBodies[0].append(...rows.map(([scope, error, percent, depth, share]) => make("tr", {},
    make("th", {scope: "row", style: `--depth: ${depth}`}, scope),
    make("td", {}, error),
    make("td", {}, percent),
    make("td", {}, make("div", {className: "bar", style: `--depth: ${depth}; width: ${100 * share}%`})))));
  return drift;
}

function copyButton(title, text, source) {
  const button = make("button", {className: "plain", ariaLive: "polite"}, title);
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      // A page from a plain http server, or in a frame, has no clipboard.
      getSelection().selectAllChildren(source);
      document.addEventListener("copy", event => (event.clipboardData.setData("text/plain", text), event.preventDefault()), {once: true});
      button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
    }
    setTimeout(() => button.textContent = title, 2000);
  };
  return button;
}

// It is darker the more of its bound a case uses, or the further it is over.
function cellOf(tag, status, share, properties) {
  const [mark, hue] = LOOKS[status], isBad = hue == 4;
  const depth = isBad ? 1 : status == "known" ? Math.min(Math.log10(1 + share) / 6, 1) : Math.min(share, 1);
  const cell = make(tag, {className: "cell", ...properties}, mark);
  cell.style.background = hue == null ? "#e3e7ec" : `hsl(${hue} ${isBad || hue == 42 ? 80 : 45}% ${isBad ? 42 : 90 - 34 * depth}%)`;
  cell.style.color = isBad ? "#fff" : INK;
  return cell;
}

function showOverview() {
  const rows = new Map(), present = new Set(matching.map(item => item.dtype));
  for (const item of matching) {
    const name = item.test ? `${item.op} in ${item.test.split("::").at(-1)}` : item.op;
    const row = rows.get(name) ?? rows.set(name, new Map()).get(name), other = row.get(item.dtype);
    if (!other || (rank(item) == rank(other) && used(item) > used(other))) row.set(item.dtype, item);
  }
  const columns = [...new Set([...Object.keys(dtypes).filter(dtype => present.has(dtype)), ...present])];
  const cell = item => {
    if (!item) return make("td");
    const title = `${item.label} ${item.dtype}: ${item.status}` + (latest(item).error && `, error ${latest(item).error}`);
    const state = chosen();
    state.set("case", item.id);
    return make("td", {}, cellOf("a", item.status, isDiff ? 0.5 : used(item), {href: `#${state}`, title, ariaLabel: title, tabIndex: -1}));
  };
  grid.replaceChildren(
    make("thead", {}, make("tr", {}, make("th"), ...columns.map(dtype => make("th", {scope: "col"}, make("span", {}, dtype))))),
    make("tbody", {}, ...[...rows].slice(0, GRID_ROWS).map(([name, row]) =>
      make("tr", {}, make("th", {scope: "row", title: name}, name), ...columns.map(dtype => cell(row.get(dtype)))))));
  grid.querySelector("a")?.setAttribute("tabindex", 0);
  const seen = statuses.filter(status => matching.some(item => item.status == status));
  byId("legend").replaceChildren(
    ...seen.map(status => make("span", {}, cellOf("span", status, 0.4), ` ${status}`)),
    isDiff ? "" : "Darker is a larger error, for its bound. ",
    rows.size > GRID_ROWS ? `It shows ${GRID_ROWS} of ${rows.size} rows; filter for others.` : "");
}

// The overview is one stop for Tab.
grid.onkeydown = event => {
  const move = {ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0]}[event.key];
  if (!move || event.altKey || event.metaKey) return;
  event.preventDefault();
  let [row, column] = [event.target.closest("tr").rowIndex, event.target.closest("td").cellIndex], cell;
  while (cell = grid.rows[row += move[0]]?.cells[column += move[1]]) {
    const next = cell.querySelector("a") ?? (move[0] && cell.parentNode.querySelector("a"));
    if (!next) continue;
    [event.target.tabIndex, next.tabIndex] = [-1, 0];
    return next.focus();
  }
};

table.tHead.rows[0].append(...COLUMNS.map(([title, classes]) => {
  const header = make("th", {className: classes, scope: "col"}, make("button", {}, title));
  header.onclick = () => {
    const down = header.ariaSort ? header.ariaSort == "ascending" : classes.includes("number");
    choose({sort: (down ? "-" : "") + title, case: ""});
    show();
  };
  return header;
}));
filter.oninput = verdict.onchange = () => {
  choose({q: filter.value, verdict: verdict.value, case: ""});
  show();
};
filter.form.onsubmit = event => event.preventDefault();
more.onclick = () => {
  const first = listed;
  list(5 * PAGE);
  table.tBodies[first].querySelector("button").focus();
};
// A link to the case that is already chosen changes no address.
grid.addEventListener("click", event => event.target.hash && event.target.hash == location.hash && show());
addEventListener("hashchange", show);
addEventListener("pageshow", event => event.persisted && show());
addEventListener("resize", () => fit(table));
show();
