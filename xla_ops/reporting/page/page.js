const byId = id => document.getElementById(id);
const {cases, statuses, dtypes, faults, gross} = JSON.parse(byId("data").textContent);
const [filter, verdict, table, grid, more] = ["filter", "verdict", "cases", "grid", "more"].map(byId);
const isDiff = statuses.includes("worse"), PAGE = 200, GRID_ROWS = 250;
const failsNow = item => item.sides.at(-1)?.fails, knownFails = cases.some(item => item.status == "known" && failsNow(item));
// For each status, its mark and its hue in the overview.
const LOOKS = {
  error: ["!", 4], fail: ["✗", 4], known: ["~", knownFails ? 4 : 42], skipped: ["–", null], measured: ["·", 211], pass: ["✓", 145],
  "newly failing": ["✗", 4], "still failing": ["✗", 4],
  worse: ["▲", 24], better: ["▼", 145], "changed in bits": ["≠", 42], new: ["+", 211], gone: ["–", null], same: ["=", null],
};

// Text only ever enters the page as text nodes.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A line breaks inside such a piece only if that is longer than the line, and then after an underscore.
const whole = text => make("span", {className: "whole"}, ...text.split(/(?<=_)/).flatMap((part, index) => index ? [make("wbr"), part] : part));
// Numbers and options stay whole.
const unbroken = text => text.split(/(\s+)/).map(word => /[\d-]/.test(word) ? whole(word) : word);
const paragraph = text => {
  const element = make("pre", {});
  for (const part of unbroken(text)) element.append(part);
  return element;
};

const latest = item => item.sides.findLast(Boolean);
const rank = item => statuses.indexOf(item.status);
const colourOf = item => failsNow(item) ? "fail" : item.status.split(" ")[0];
const both = text => item => item.sides.map(side => side ? text(side) || "–" : "absent").join(" → ");
const verdicts = both(side => side.verdict), errors = both(side => side.error);
const faultsOf = item => {
  const lists = item.sides.filter(side => side?.count).map(side => side.faults.join(", "));
  return new Set(lists).size == 1 ? lists[0] : lists.map(list => list || "no fault").join(" → ");
};

// Each has a title, classes, a cell's text and what it sorts by. A narrow screen hides the "wide"
// ones, and shows the last entry of a column below its cell instead.
const COLUMNS = [
  ["op", "", item => item.op, item => item.test + item.op, item => item.context == "jit" ? "" : item.context],
  ["dtype", "", item => item.dtype],
  ["context", "wide", item => item.context],
  ...isDiff ? [
    ["max error", "number", errors, item => latest(item).size, faultsOf],
    ["verdict", "wide", verdicts],
    ["change", "status", item => item.status, rank, verdicts],
  ] : [
    ["coverage", "number wide", item => latest(item).coverage, item => latest(item).count],
    ["max error", "number", item => latest(item).error, item => latest(item).size, faultsOf],
    ["bound", "number wide", item => latest(item).bound, item => latest(item).limit ?? 0],
    ["verdict", "status", item => item.status, rank, item => latest(item).bound && `bound ${latest(item).bound}`],
  ],
  ["faults", "wide", faultsOf],
];
// Names get the room that the longest of them needs, and the op gets the rest.
const roomFor = name => `${Math.min(4 + 0.7 * cases.reduce((most, item) => Math.max(most, item[name].length), 7), 16)}%`;
const WIDTHS = {
  dtype: roomFor("dtype"), context: roomFor("context"), coverage: "11%", bound: "7%", change: "13%", faults: "15%",
  "max error": isDiff ? "16%" : "10%", verdict: isDiff ? "12%" : "10%",
};

// Commas and a closing colon are punctuation, so that a name can be pasted as the page writes it.
const wordsIn = text => text.toLowerCase().replace(/:(\s|$)/g, " ").match(/(?:(?:to|on) )?[^\s,]+/g) ?? [];

for (const item of cases) {
  const types = item.dtype.split(",").flatMap(dtype => dtypes[dtype] ?? dtype);
  const outcomes = [item.sides.at(-1)?.verdict, failsNow(item) ? "fail" : ""];
  const names = [item.op, item.context, item.test, ...item.test.split(/::|[/\[\]]/), ...types, ...item.phrases];
  item.words = wordsIn([...names, ...item.tags, ...outcomes, ...latest(item).faults].join(","));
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
  const tests = wordsIn(words).map(matcher), order = state.get("sort") ?? "";
  matching = cases.filter(item => ["", ...item.tags].includes(verdict.value) && tests.every(test => test(item)));
  byId("shown").value = `${matching.length} of ${cases.length} case${cases.length == 1 ? "" : "s"}`;
  // The overview's links carry the filter and the order.
  if (overviewOf != (overviewOf = `${verdict.value}/${order}/${words}`)) showOverview();
  sort(order);

  const id = state.get("case"), wanted = cases.find(item => item.id == id);
  byId("missing").hidden = !id || Boolean(wanted);
  byId("missing").textContent = `The link names a case that this page does not have: ${id}`;
  if (wanted && !matching.slice(0, PAGE).includes(wanted)) matching = [wanted, ...matching.filter(item => item != wanted)];
  // The head stays in place, or its button would lose the focus.
  for (const body of [...table.tBodies]) body.remove();
  listed = 0;
  list(PAGE);
  if (wanted) {
    const body = table.tBodies[matching.indexOf(wanted)];
    body.toggle();
    body.scrollIntoView();
    body.querySelector("button").focus({preventScroll: true});
  } else if (id) byId("missing").scrollIntoView();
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
  const cells = COLUMNS.map(([, classes, text]) => make("td", {className: classes.replace("status", colourOf(item))}, ...unbroken(text(item))));
  cells[0].replaceChildren(opener, ...item.test ? [make("span", {className: "test"}, ...item.test.split(/(?=::)/).map(whole))] : []);
  COLUMNS.forEach((column, index) => {
    if (column[4]?.(item)) cells[index].append(make("span", {className: "narrow"}, column[4](item)));
  });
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
    ...side ? sideOf(side, item.sides) : [make("p", {}, "It is not in this report.")]));
  const cell = make("td", {className: "details"},
    make("p", {}, link, " ", copyButton("Copy link", link.href, link)),
    ...item.reasons ? [paragraph(item.reasons)] : [],
    make("div", {className: "sides"}, ...sides));
  cell.append(meaningsOf(item, cell.textContent));
  return make("tr", {}, cell);
}

// The entries of the glossary that a case uses, so that nobody has to leave the case to find them.
function meaningsOf(item, text) {
  const sides = item.sides.filter(Boolean);
  const isUsed = {
    figure: word => word == "2.5x" ? sides.some(side => side.bound.endsWith("x")) : text.includes(word),
    verdict: word => sides.some(side => side.verdict == word),
    change: word => item.tags.includes(word),
    fault: word => sides.some(side => side.faults.includes(word)),
    outcome: word => sides.some(side => side.outcome == word),
    context: word => item.context.split("_")[0] == word,
    family: word => sides.some(side => side.scores?.some(([family]) => family == word || family.match(`^${word}( in |,| \\d)`))),
  };
  const terms = [...byId("glossary").querySelectorAll("dt")].filter(term => isUsed[term.parentNode.dataset.group](term.textContent));
  return make("details", {className: "words"},
    make("summary", {}, "What the words in this case mean"),
    make("dl", {}, ...terms.flatMap(term => [term.cloneNode(true), term.nextElementSibling.cloneNode(true)])));
}

function* sideOf(side, sides) {
  if (side.plot) yield figureOf(side, sides.filter(other => other?.plot?.quantity == side.plot.quantity), faults);
  for (const {text, caption, code, module, file} of side.notes) {
    if (text) yield paragraph(text);
    if (code) {
      const source = paragraph(code);
      yield make("div", {className: "command"}, make("span", {className: "test"}, caption), source, copyButton("Copy", code, source));
    }
    if (module) yield moduleOf(module, file);
  }
  if (side.scores?.length) {
    yield make("p", {className: "test"}, "The largest score for each kind of input");
    yield make("dl", {className: "scores"}, ...side.scores.flatMap(([family, value, text]) => [
      make("dt", {}, family),
      make("dd", {}, make("meter", {max: side.limit * 1.25, low: side.limit / 2, high: side.limit, optimum: 0, value, ariaLabel: family})),
      make("dd", {className: value > side.limit ? "fail" : ""}, text),
    ]));
  }
  if (side.drift?.length) yield driftOf(side.drift);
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
function cellOf(tag, status, severity, properties) {
  const [mark, hue] = LOOKS[status], isOver = hue != null && hue < 90;
  const depth = Math.min(isOver ? Math.log1p(severity) / Math.log1p(gross) : severity, 1);
  const lightness = isOver ? 82 - 52 * depth : 90 - 34 * depth, cell = make(tag, {className: "cell", ...properties}, mark);
  cell.style.background = hue == null ? "#e3e7ec" : `hsl(${hue} ${isOver ? 80 : 45}% ${lightness}%)`;
  cell.style.color = lightness < (hue == 4 ? 55 : 38) ? "#fff" : INK;
  return cell;
}

// A diff tells its cells apart by their change alone.
const shadeOf = (status, severity) => !isDiff ? severity : status == "newly failing" ? gross : 0.5;

function showOverview() {
  const rows = new Map(), present = new Set(matching.map(item => item.dtype));
  for (const item of matching) {
    const name = item.test ? [item.op, item.test.split("::").at(-1)].filter(Boolean).join(" in ") : item.op;
    const row = rows.get(name) ?? rows.set(name, new Map()).get(name);
    // The cases come with the worst first.
    if (!row.has(item.dtype)) row.set(item.dtype, item);
  }
  const columns = [...new Set([...Object.keys(dtypes).filter(dtype => present.has(dtype)), ...present])];
  const cell = item => {
    if (!item) return make("td");
    const title = `${item.label} ${item.dtype}: ${item.status}` + (latest(item).error && `, error ${latest(item).error}`);
    const state = chosen();
    state.set("case", item.id);
    return make("td", {}, cellOf("a", item.status, shadeOf(item.status, latest(item).severity), {href: `#${state}`, title, ariaLabel: title, tabIndex: -1}));
  };
  grid.replaceChildren(
    make("thead", {}, make("tr", {}, make("th"), ...columns.map(dtype => make("th", {scope: "col"}, make("span", {}, dtype || "no dtype"))))),
    make("tbody", {}, ...[...rows].slice(0, GRID_ROWS).map(([name, row]) =>
      make("tr", {}, make("th", {scope: "row", title: name}, name), ...columns.map(dtype => cell(row.get(dtype)))))));
  grid.querySelector("a")?.setAttribute("tabindex", 0);
  const seen = statuses.filter(status => matching.some(item => item.status == status));
  byId("legend").replaceChildren(
    ...seen.map(status => make("span", {}, cellOf("span", status, shadeOf(status, 0.5)), ` ${status}`,
      status == "known" && knownFails ? ", which fails a strict run" : "")),
    isDiff ? "" : "Darker is a larger error, for its bound. A crash, or a NaN, an infinity or a wrong value that is not allowed, counts as a million times the bound. ",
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
    // The heads stick to the top and to the left, and must not cover the cell.
    const corner = grid.rows[0].cells[0];
    grid.parentNode.style.scrollPadding = `${corner.offsetHeight + 6}px 0 0 ${corner.offsetWidth + 6}px`;
    next.focus({preventScroll: true});
    return next.scrollIntoView({block: "nearest", inline: "nearest"});
  }
};

table.tHead.rows[0].append(...COLUMNS.map(([title, classes]) => {
  const header = make("th", {className: classes, scope: "col", style: `--width: ${WIDTHS[title] ?? "auto"}`}, make("button", {}, title));
  header.onclick = () => {
    const down = header.ariaSort ? header.ariaSort == "ascending" : classes.includes("number");
    choose({sort: (down ? "-" : "") + title, case: ""});
    show();
  };
  return header;
}));
// The head sticks to the top, and the browser takes a row beneath it for one that is in view.
table.addEventListener("focusin", ({target}) => {
  const covered = table.tHead.rows[0].cells[0].getBoundingClientRect().bottom + 6 - target.getBoundingClientRect().top;
  if (covered > 0 && target.matches("tbody :focus-visible")) scrollBy(0, -covered);
});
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
for (const line of document.querySelectorAll(".run")) line.replaceChildren(...unbroken(line.textContent));
addEventListener("hashchange", show);
addEventListener("pageshow", event => event.persisted && show());
addEventListener("resize", () => fit(table));
show();
