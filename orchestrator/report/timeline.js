// Draws the timeline on a canvas: an element for each of 20,000 steps would make the page slow.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const bars = data.bars.map(([row, start, end, step, stage, outcome, memory, critical]) =>
  ({row, start, end, step, stage, outcome, memory, critical}));
const [canvas, detail, find] = ["timeline", "detail", "find"].map(id => document.getElementById(id));
const pen = canvas.getContext("2d");
const LEFT = 130, TOP = 20, INK = "#14181f";
const rowHeight = Math.max(2, Math.min(24, Math.floor(700 / data.lanes.length)));
const whole = [0, bars.reduce((last, bar) => Math.max(last, bar.end), 0.001)];
let [from, to] = whole, drag = null;

const xOf = time => LEFT + (time - from) / (to - from) * (canvas.clientWidth - LEFT);
const timeAt = x => from + Math.max(0, x - LEFT) / (canvas.clientWidth - LEFT) * (to - from);

function clock(seconds) {
  if (seconds < 60) return `${+seconds.toFixed(2)} s`;
  return `${Math.floor(seconds / 60)}:${String(+(seconds % 60).toFixed(2)).replace(/^\d(?!\d)/, "0$&")}`;
}

function drawLanes(colour) {
  let workers = 0, labelledTo = 0;
  data.lanes.forEach(([worker, slot], row) => {
    const y = TOP + row * rowHeight;
    workers += slot === 0;
    pen.fillStyle = colour(workers % 2 ? "band" : "ground");
    pen.fillRect(0, y, canvas.clientWidth, rowHeight);
  });
  pen.fillStyle = colour("text");
  data.lanes.forEach(([worker, slot], row) => {
    const y = TOP + row * rowHeight;
    if (slot === 0 && y >= labelledTo) {
      pen.fillText(worker, 6, y + Math.max(rowHeight, 12) / 2, LEFT - 12);
      labelledTo = y + 12;
    }
  });
}

function drawAxis(colour) {
  const least = (to - from) / (canvas.clientWidth / 90);
  const tick = [0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800].find(each => each >= least)
    ?? Math.ceil(least / 3600) * 3600;
  for (let count = Math.ceil(from / tick); count * tick <= to; count++) {
    pen.fillStyle = colour("rule");
    pen.fillRect(xOf(count * tick), 4, 1, canvas.clientHeight);
    pen.fillStyle = colour("faint");
    pen.fillText(clock(count * tick), xOf(count * tick) + 4, 10);
  }
}

function drawBar(bar, colour, wanted) {
  const x = xOf(Math.max(bar.start, from)), y = TOP + bar.row * rowHeight, gap = rowHeight > 5 ? 1 : 0;
  const width = Math.max(1, xOf(Math.min(bar.end, to)) - x - gap), height = rowHeight - 2 * gap;
  pen.globalAlpha = bar.step.toLowerCase().includes(wanted) ? 1 : 0.15;
  pen.fillStyle = colour(["failed", "retried", "dropped"].includes(bar.outcome) ? "lost" : bar.stage);
  pen.fillRect(x, y + gap, width, height);
  if (bar.critical) pen.strokeRect(x + 1, y + gap + 1, width - 2, height - 2);
  if (width > 36 && height > 12) {
    const name = bar.step.slice(bar.step.lastIndexOf("/") + 1), room = Math.floor((width - 8) / 6.5);
    pen.fillStyle = INK;
    pen.fillText(name.length > room ? name.slice(0, room - 1) + "…" : name, x + 4, y + rowHeight / 2, width - 8);
  }
}

function draw() {
  const height = TOP + data.lanes.length * rowHeight + 8, style = getComputedStyle(canvas), known = {};
  const colour = name => known[name] ??= style.getPropertyValue(`--${name}`);
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, {font: "11px system-ui, sans-serif", textBaseline: "middle", lineWidth: 2});
  pen.strokeStyle = colour("text");
  drawLanes(colour);
  drawAxis(colour);
  const shown = bars.filter(bar => bar.end >= from && bar.start <= to), wanted = find.value.toLowerCase();
  for (const critical of [0, 1]) {
    for (const bar of shown) if (bar.critical === critical) drawBar(bar, colour, wanted);
  }
  if (drag) {
    Object.assign(pen, {globalAlpha: 0.2, fillStyle: colour("text")});
    pen.fillRect(drag[0], 0, drag[1] - drag[0], height);
  }
  const attempts = shown.filter(bar => bar.outcome);
  const slots = new Set(bars.filter(bar => bar.outcome).map(bar => bar.row)).size;
  canvas.setAttribute("aria-label", `${attempts.length} attempts in ${slots} slots`);
}

function tell(event) {
  const row = Math.floor((event.offsetY - TOP) / rowHeight);
  const [early, late] = [timeAt(event.offsetX - 1), timeAt(event.offsetX + 1)];
  const bar = bars.find(each => each.row === row && each.start <= late && each.end >= early);
  if (!bar) return;
  const [worker, slot] = data.lanes[row];
  detail.textContent = [
    `${bar.stage} ${bar.step}`, bar.outcome, `${clock(bar.end - bar.start)} from ${clock(bar.start)}`,
    bar.outcome && `${worker}, slot ${slot + 1}`, bar.memory && `${Math.ceil(bar.memory / 2 ** 20)} MB`,
    bar.critical && "on the critical path",
  ].filter(Boolean).join(" · ");
}

canvas.addEventListener("pointerdown", event => {
  drag = [event.offsetX, event.offsetX];
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", event => {
  if (!drag) return tell(event);
  drag[1] = event.offsetX;
  draw();
});
canvas.addEventListener("pointerup", event => {
  if (!drag) return;
  const [early, late] = [Math.min(...drag), Math.max(...drag)].map(timeAt);
  if (Math.abs(drag[1] - drag[0]) > 4 && late - early > 0.01) [from, to] = [early, late];
  drag = null;
  tell(event);
  draw();
});
canvas.addEventListener("dblclick", () => {
  [from, to] = whole;
  draw();
});
find.addEventListener("input", draw);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
