// Plots on the shared time axis. Each pixel shows the lowest and the highest value that fall into it.

const PLOT_INSET = 7;

function addPlots(model, view) {
  const plots = {
    requests: {
      title: "Requests in flight",
      format: count,
      series: requestsInFlight(model),
      subject: "all connections",
    },
    connection: { title: "Connection window", format: size, ceiling: powerOfTwo },
    stream: { title: "Stream window", format: size, ceiling: powerOfTwo },
    pings: { title: "BDP and other pings", format: duration, subject: "round trip" },
  };
  const busiest = [...model.connections.values()].reduce(
    (a, b) => (b.calls.size > (a?.calls.size ?? -1) ? b : a),
    null,
  );
  const chooseWindows = () => {
    const { connection, call } = view.selection ?? { connection: busiest };
    const { shared, own } = windowsOf(model, connection, call, view.peer);
    const subject = connection ? `connection ${connection.id}` : "";
    Object.assign(plots.connection, { series: shared, subject });
    Object.assign(plots.stream, { series: own, subject: call ? `stream ${Math.abs(call.stream)}` : "dashed: initial" });
  };
  const choosePings = () => (plots.pings.series = pingsOf(model, view.peer));
  view.on("selection peer", chooseWindows);
  view.on("peer", choosePings);
  chooseWindows();
  choosePings();
  for (const [name, plot] of Object.entries(plots)) {
    const canvas = byId(`plot-${name}`);
    view.on("draw", () => drawPlot(model, view, canvas, plot));
    makeInteractive(view, canvas, (x) => ({ lines: x < GUTTER ? [] : readOff(view, plot, x) }));
  }
}

const powerOfTwo = (value) => 2 ** Math.ceil(Math.log2(value));

/** For each pixel with points: its x, and their lowest, highest and last value. A step starts left of the view. */
function columnsOf(view, { times, values, style }) {
  const columns = [];
  let at = lowerBound(times, view.from);
  if (at > 0 && style !== "dots") columns.push([GUTTER - 2, values[at - 1], values[at - 1], values[at - 1]]);
  while (at < times.length && times[at] <= view.to) {
    const x = Math.floor(view.x(times[at]));
    const next = view.timeAt(x + 1);
    let [low, high] = [Infinity, -Infinity];
    do {
      if (values[at] < low) low = values[at];
      if (values[at] > high) high = values[at];
    } while (times[++at] < next);
    columns.push([x, low, high, values[at - 1]]);
  }
  return columns;
}

function drawPlot(model, view, canvas, { title, subject, series, format, ceiling = roundUp }) {
  const context = freshContext(canvas);
  const live = series.filter((each) => !(each.until < view.from));
  const columns = live.map((each) => columnsOf(view, each));
  const highest = Math.max(0, ...columns.flat().map((column) => column[2]));
  const lowest = Math.min(0, ...columns.flat().map((column) => column[1]));
  const top = highest ? ceiling(highest) : 1;
  const floor = canvas.clientHeight - PLOT_INSET;
  const y = (value) => Math.round(floor - ((value - lowest) / (top - lowest)) * (floor - PLOT_INSET)) + 0.5;
  label(context, title, 0, floor / 2 - 1, view.color("ink"));
  label(context, subject, 0, floor / 2 + 12, view.color("quiet"));
  if (highest) label(context, format(top), GUTTER - 6, PLOT_INSET + 1, view.color("quiet"), "right");
  label(context, lowest ? format(lowest) : "0", GUTTER - 6, floor, view.color("quiet"), "right");
  drawOnAxis(view, context, () => {
    if (!columns.flat().length) label(context, "none in this range", GUTTER + 8, floor / 2 + 4, view.color("quiet"));
    live.forEach((each, index) => {
      context.fillStyle = context.strokeStyle = view.color(each.color);
      const right = Math.min(view.x(each.until ?? model.end), GUTTER + view.width + 2);
      if (each.style === "dots") drawDots(context, columns[index], y);
      else if (columns[index].length) drawSteps(context, columns[index], y, right, each);
    });
  });
}

function drawDots(context, columns, y) {
  for (const [x, low, high] of columns) {
    for (const value of new Set([low, high])) context.fillRect(x - 1.5, y(value) - 2, 4, 4);
  }
}

function drawSteps(context, columns, y, right, { style, color }) {
  let level = columns[0][3];
  context.beginPath();
  for (const [x, low, high, last] of columns) {
    for (const value of low === high ? [level, last] : [level, low, high, last]) context.lineTo(x + 0.5, y(value));
    level = last;
  }
  context.lineTo(right, y(level));
  // Both directions often have the same window, and the wider line then shows around the other.
  context.lineWidth = style === "line" && color === "up" ? 3 : 1;
  context.lineJoin = "bevel";
  context.setLineDash(style === "dashes" ? [3, 3] : []);
  context.stroke();
  if (style !== "area") return;
  context.lineTo(right, y(0));
  context.lineTo(columns[0][0], y(0));
  context.globalAlpha = 0.15;
  context.fill();
  context.globalAlpha = 1;
}

function readOff(view, { series, format }, x) {
  const t = view.timeAt(x);
  const readings = series.map(({ name, times, values, style, until, remark }) => {
    const at = style === "dots" ? nearest(times, t) : lowerBound(times, t) - 1;
    if (at < 0 || t > until || (style === "dots" && Math.abs(view.x(times[at]) - x) > 6)) return null;
    return `${name}: ${format(values[at])}${remark?.(at) ?? ""}`;
  });
  return [`${t.toFixed(6)} s`, ...readings];
}
