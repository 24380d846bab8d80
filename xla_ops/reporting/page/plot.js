const INK = "#1c2430", OVER = "#e4572e";

function bytesOf(text) {
  return Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
}

// Each cell holds the base-2 logarithm of its error as a float16, or NaN for none.
function errorsOf(text) {
  return Array.from(new Uint16Array(bytesOf(text).buffer), bits => {
    const exponent = bits >> 10 & 31, fraction = (bits & 1023) / 1024;
    const size = exponent == 31 ? (fraction ? NaN : Infinity) : exponent ? 2 ** (exponent - 15) * (1 + fraction) : 0;
    return Math.min(2 ** (bits >> 15 ? -size : size), Number.MAX_VALUE);
  });
}

function short(number) {
  const isPlain = number == 0 || (number >= 1e-3 && number < 1e4);
  return isPlain ? String(Number(number.toPrecision(3))) : number.toExponential(1).replace(/\.0|\+/g, "");
}

// Keeps each mark, in order, that has room beside the marks that were kept before it.
function spaced(marks, room) {
  const kept = [];
  for (const mark of marks) if (kept.every(other => Math.abs(mark[0] - other[0]) >= room(mark[1], other[1]))) kept.push(mark);
  return kept;
}

// Maps errors up to `peak` to levels from 0 to 1. Its marks are pairs of a level and a label.
function scaleOf(peak, bound) {
  const isLog = peak > 50, level = error => Math.min(isLog ? Math.log1p(error) / Math.log1p(peak) : error / peak, 1);
  const between = isLog ? [0.5, 0.25, 0.75].map(share => 10 ** Math.round(share * Math.log10(peak))) : [peak / 2];
  const marks = [peak, bound ?? 0, 0, ...between].filter(error => error <= peak).map(error => [level(error), short(error)]);
  return {isLog, level, marks};
}

// `peers` are the sides of the case that plot the same quantity. They share a scale and a layout.
function figureOf(side, peers, faultKinds) {
  const {axes, quantity, worst} = side.plot, isMap = axes.length == 2;
  const largest = Math.max(...peers.map(peer => peer.size)), bound = Math.max(...peers.map(peer => peer.limit ?? 0));
  // A map shows all that is over the bound in one colour, so its shades end there.
  const peak = isMap && peers.every(peer => peer.limit) ? Math.min(largest, bound) : Math.max(largest, bound);
  const scale = scaleOf(peak || 0.5, side.limit);
  const present = peers.flatMap(peer => [...bytesOf(peer.plot.faults)]).reduce((all, bits) => all | bits, 0);
  const kinds = faultKinds.map((kind, bit) => [...kind, bit]).filter(([, , bit]) => present >> bit & 1);
  const caption = [
    `Largest ${quantity}${scale.isLog ? ", on a logarithmic scale" : ""}.`,
    isMap && `Upward: ${axes[1].title}.`,
    axes.some(axis => axis.edges) && "White lies outside this run's domain.",
    worst && `○ is the worst: ${side.error} at ${worst.text}.`,
  ].filter(Boolean).join(" ");
  const canvas = make("canvas", {role: "img", ariaLabel: caption});
  canvas.paint = () => draw(canvas, side, scale, kinds);
  return make("figure", {}, make("figcaption", {}, ...unbroken(caption)), canvas);
}

// Faults get lanes of their own above a curve, and a map gets a colour scale below it.
function draw(canvas, {plot, size, limit}, {level, marks}, kinds) {
  const {axes, worst} = plot, errors = errorsOf(plot.errors), faults = bytesOf(plot.faults);
  const isMap = axes.length == 2, rows = isMap ? axes[1].cells : 1;
  const pen = canvas.getContext("2d"), font = pen.font = "11px system-ui, sans-serif";
  const widthOf = text => pen.measureText(text).width, sideMarks = isMap ? axes[1].ticks : marks;
  const whole = canvas.clientWidth, left = 8 + Math.max(...[...sideMarks.map(mark => mark[1]), ...kinds.map(kind => kind[0]), "zero_sign"].map(widthOf));
  const ticks = worst && limit != null && size > limit ? [[worst.place[0], worst.label], ...axes[0].ticks] : axes[0].ticks;
  const right = Math.max(8, ...axes[0].ticks.map(tick => widthOf(tick[1]) / 2));
  const width = whole - left - right, top = 12 + 13 * kinds.length, height = isMap ? Math.min(width, 380) : 160;
  [canvas.width, canvas.height] = [2 * whole, 2 * (top + height + (isMap ? 92 : 38))];
  pen.scale(2, 2);
  pen.font = font;
  // `share` of the text lies to the left of x. Text that would leave the canvas is moved in.
  const write = (text, x, y, share, colour = INK) => {
    pen.fillStyle = colour;
    pen.fillText(text, Math.max(Math.min(x - share * widthOf(text), whole - widthOf(text)), 0), y);
  };
  const fill = (colour, ...place) => {
    pen.fillStyle = colour;
    pen.fillRect(...place);
  };
  // Places run from 0 to 1, with y upward.
  const across = x => left + x * width, up = y => top + (1 - y) * height;
  const box = (colour, x, y, w, h) => fill(colour, across(x), up(y + h), Math.max(w * width + 0.4, 1), h * height + 0.4);
  const shade = share => `hsl(211 45% ${92 - 62 * share}%)`;
  const labelsBelow = (labels, length, y) => {
    for (const [x, label] of spaced(labels, (a, b) => (8 + (widthOf(a) + widthOf(b)) / 2) / length)) {
      fill(INK, left + x * length - 0.5, y, 1, 3);
      write(label, left + x * length, y + 14, 0.5);
    }
  };
  // Where some cells start on an axis, and their length. A curve has no second axis.
  const edge = (axis, cell) => axis.edges?.[cell] ?? cell / axis.cells;
  const span = (axis, first, count) => axis ? [edge(axis, first), edge(axis, first + count) - edge(axis, first)] : [0, 1];

  const [[x0, w0], [y0, h0]] = [0, 1].map(index => span(axes[index], 0, axes[index]?.cells));
  box("#f3f5f8", x0, y0, w0, h0);
  // Cells may share a pixel, so the worse are drawn later.
  const gravity = cell => faults[cell] ? Number.MAX_VALUE : errors[cell] || 0;
  for (const cell of [...errors.keys()].sort((a, b) => gravity(a) - gravity(b))) {
    const [x, w] = span(axes[0], Math.floor(cell / rows), 1), [y, h] = span(axes[1], cell % rows, 1);
    // The grid holds an error to about half a percent.
    const error = errors[cell], over = limit != null && error > limit * 1.005;
    if (error >= 0 && isMap) box(over ? OVER : shade(level(error)), x, y, w, h);
    if (error >= 0 && !isMap) box(over ? OVER : "#4c78a8", x, 0, w, level(error));
    kinds.forEach(([, colour, bit], lane) => {
      if (!(faults[cell] >> bit & 1)) return;
      if (isMap) box(colour, x + (0.1 + bit % 3 * 0.28) * w, y + (bit < 3 ? 0.55 : 0.1) * h, 0.22 * w, 0.35 * h);
      else fill(colour, across(x), 3 + 13 * lane, Math.max(w * width + 0.4, 2), 9);
    });
  }
  kinds.forEach(([kind, colour, bit], lane) => {
    if (!faults.some(bits => bits >> bit & 1)) return;
    if (isMap) write(`■ ${kind}`, left, 11 + 13 * lane, 0, colour);
    else write(kind, left - 6, 11 + 13 * lane, 1, colour);
  });
  labelsBelow(ticks, width, up(0));
  write(axes[0].title, across(0.5), up(0) + 31, 0.5);
  for (const [y, label] of spaced(sideMarks, () => 14 / height)) write(label, left - 6, up(y) + 4, 1);
  if (!isMap && limit != null) {
    box("#c4251b", 0, level(limit), 1, 0.002);
    const y = up(level(limit)) + (level(limit) > 0.85 ? 13 : -5);
    fill("#fffc", across(1) - widthOf(plot.limit) - 4, y - 10, widthOf(plot.limit) + 4, 13);
    write(plot.limit, across(1) - 2, y, 1, "#c4251b");
  }
  if (worst) {
    pen.lineWidth = 1.5;
    pen.arc(across(worst.place[0]), up(worst.place[1] ?? level(size)), 4.5, 0, 2 * Math.PI);
    pen.stroke();
  }
  if (!isMap) return;
  const bar = Math.min(width - 20, 260), y = up(0) + 44;
  for (let x = 0; x < bar; x++) fill(shade(x / bar), left + x, y, 1.4, 12);
  labelsBelow(marks, bar, y + 12);
  if (limit != null) write(`■ over the ${plot.limit}`, left, y + 42, 0, OVER);
}
