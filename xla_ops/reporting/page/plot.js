const INK = "#1c2430", OVER = "#e4572e";

function bytesOf(text) {
  return Uint8Array.from(atob(text), letter => letter.charCodeAt(0));
}

// Each cell holds the base-2 logarithm of its error as a float16, or NaN for none.
function errorsOf(text) {
  return Array.from(new Uint16Array(bytesOf(text).buffer), bits => {
    const exponent = bits >> 10 & 31, fraction = (bits & 1023) / 1024;
    const size = exponent == 31 ? (fraction ? NaN : Infinity) : exponent ? 2 ** (exponent - 15) * (1 + fraction) : 0;
    return Math.min(2 ** (bits >> 15 ? -size : size), 1e9);
  });
}

function short(number) {
  return number >= 1e4 ? number.toExponential(0) : String(Number(number.toPrecision(3)));
}

// Faults get lanes of their own above a curve, and a map gets a colour scale below it.
function draw(canvas, plot, bound, faultKinds) {
  const {axes, quantity} = plot, errors = errorsOf(plot.errors), faults = bytesOf(plot.faults);
  const isMap = axes.length == 2, columns = axes[0].cells, rows = isMap ? axes[1].cells : 1;
  const kinds = faultKinds.map((kind, bit) => [...kind, bit]).filter(([, , bit]) => faults.some(bits => bits >> bit & 1));
  const whole = canvas.clientWidth, left = 62, width = whole - left - 14;
  const top = 26 + 13 * kinds.length, height = isMap ? Math.min(width, 380) : 170;
  [canvas.width, canvas.height] = [2 * whole, 2 * (top + height + (isMap ? 84 : 40))];
  const pen = canvas.getContext("2d");
  pen.scale(2, 2);
  pen.font = "11px system-ui, sans-serif";
  const write = (text, x, y, align, colour = INK) => {
    [pen.fillStyle, pen.textAlign] = [colour, align];
    pen.fillText(text, x, y);
  };
  const fill = (colour, ...place) => {
    pen.fillStyle = colour;
    pen.fillRect(...place);
  };
  // Places run from 0 to 1, with y upward.
  const box = (colour, x, y, w, h) => fill(colour, left + x * width, top + (1 - y - h) * height, w * width + 0.4, h * height + 0.4);
  const largest = Math.max(...errors.filter(error => error >= 0), 0.5), peak = Math.max(largest, Math.min(bound ?? 0, 1e9));
  const level = error => 0.94 * (peak > 50 ? Math.log1p(error) / Math.log1p(peak) : error / peak);
  const darkest = Math.min(bound || largest, largest), shade = share => `hsl(211 45% ${92 - 62 * Math.min(share, 1)}%)`;

  write(`Largest ${quantity}` + (isMap ? `, with ${axes[1].name} upward` : ""), left, 13, "left");
  box("#f3f5f8", 0, 0, 1, 1);
  errors.forEach((error, cell) => {
    const x = Math.floor(cell / rows) / columns, y = cell % rows / rows, over = bound != null && error > bound * 1.005;
    if (error >= 0 && isMap) box(over ? OVER : shade(error / darkest), x, y, 1 / columns, 1 / rows);
    if (error >= 0 && !isMap) box(over ? OVER : "#4c78a8", x, 0, 1 / columns, level(error));
    kinds.forEach(([, colour, bit], lane) => {
      if (!(faults[cell] >> bit & 1)) return;
      if (isMap) box(colour, x + (0.1 + bit % 3 * 0.28) / columns, y + (bit < 3 ? 0.55 : 0.1) / rows, 0.22 / columns, 0.35 / rows);
      else fill(colour, left + x * width, 21 + 13 * lane, Math.max(width / columns + 0.4, 2), 9);
    });
  });
  kinds.forEach(([kind, colour], lane) => write(isMap ? `■ ${kind}` : kind, isMap ? left : left - 6, 29 + 13 * lane, isMap ? "left" : "right", colour));

  const spaced = (marks, room) => marks.filter(([place], index) => marks.slice(0, index).every(([other]) => Math.abs(place - other) > room));
  for (const [x, label] of spaced(axes[0].ticks, 40 / width)) write(label, left + x * width, top + height + 14, "center");
  write(axes[0].name, left + width / 2, top + height + 30, "center");
  const marks = isMap ? axes[1].ticks : [bound ?? 0, 0, peak].map(error => [level(error), short(error)]);
  for (const [y, label] of spaced(marks, 12 / height)) write(label, left - 6, top + (1 - y) * height + 4, "right");
  if (!isMap && bound != null) {
    box("#c4251b", 0, level(bound), 1, 0.002);
    write("bound", left + width - 2, top + (1 - level(bound)) * height + (bound ? 11 : -3), "right", "#c4251b");
  }
  if (!isMap) return;
  const bar = Math.min(width - 110, 260), y = top + height + 44;
  for (let x = 0; x < bar; x++) fill(shade(x / bar), left + x, y, 1.4, 12);
  for (const share of [0, 0.5, 1]) write(short(share * darkest), left + share * bar, y + 26, "center");
  if (bound != null) write("■ over the bound", left + bar + 14, y + 10, "left", OVER);
}
