// The lists of requests, frames and log lines. Only the rows in sight are in the document.

const ROW_HEIGHT = 20;
const ROWS_IN_SIGHT = 13;
const LONGEST_SCROLL = 8e6; // Browsers cap an element's height, some at 17 million pixels.

class List {
  #rows = [];
  #count = 0;
  #first = 0;
  #scrolledTo = 0;
  #body = el("div.rows");
  #spacer = el("div");

  /** `columns` maps headings to widths in characters. `describe(row)` gives `cells`, `classes` and `click`. */
  constructor(element, columns, describe) {
    Object.assign(this, { element, columns, describe });
    element.append(this.#body, this.#spacer);
    element.onscroll = () => {
      if (element.scrollTop === this.#scrolledTo) return;
      this.#scrolledTo = element.scrollTop;
      this.#first = Math.round((element.scrollTop / this.#scrollRange()) * this.#lastFirst());
      this.render();
    };
  }

  /** Lists those rows of a table, or all `count` of them. */
  show(rows, count = rows.length) {
    [this.#rows, this.#count] = [rows, count];
    this.#spacer.style.height = `${Math.min(LONGEST_SCROLL, this.#lastFirst() * ROW_HEIGHT)}px`;
    this.scrollTo(0);
  }

  scrollTo(position) {
    this.#first = clamp(position, 0, this.#lastFirst());
    this.render();
    this.element.scrollTop = (this.#first / (this.#lastFirst() || 1)) * this.#scrollRange();
    this.#scrolledTo = this.element.scrollTop;
  }

  /** Scrolls only if that row is listed and out of sight. */
  reveal(row) {
    const position = this.#rows ? this.#rows.indexOf(row) : row;
    const hidden = position >= 0 && (position < this.#first || position >= this.#first + ROWS_IN_SIGHT);
    this.scrollTo(hidden ? position - (ROWS_IN_SIGHT >> 1) : this.#first);
  }

  render() {
    const focused = [...this.#body.children].indexOf(document.activeElement);
    const lines = [this.#line("div.heading", Object.keys(this.columns))];
    for (let at = this.#first; at < Math.min(this.#count, this.#first + ROWS_IN_SIGHT); at++) {
      const { cells, classes, click } = this.describe(this.#rows ? this.#rows[at] : at);
      lines.push(
        Object.assign(this.#line(["button", ...classes.filter(Boolean)].join("."), cells), { onclick: click }),
      );
    }
    this.#body.replaceChildren(...lines);
    lines[focused]?.focus({ preventScroll: true });
  }

  #line(name, cells) {
    const spans = Object.values(this.columns).map((width, index) => {
      const span = el("span", cells[index]);
      span.style.width = width ? `${width}ch` : "";
      return span;
    });
    return el(`${name}.row`, ...spans);
  }

  #lastFirst = () => Math.max(0, this.#count - ROWS_IN_SIGHT);
  #scrollRange = () => Math.max(1, this.element.scrollHeight - this.element.clientHeight);
}

const timeWidth = (model) => model.end.toFixed(6).length + 0.1;

function addRequestList(model, view) {
  const { requests } = model;
  const columns = { time: timeWidth(model), conn: 4, model: 12, status: 12, latency: 8, resp: 4, id: 0 };
  const list = new List(byId("requests"), columns, (row) => {
    const say = (column) => requests.say(column, row);
    const status = el(`span.${toneOf(say("status"))}`, say("status"));
    const figures = [duration(requests.latency[row] / 1e6), requests.responses[row]];
    return {
      cells: [requests.t[row].toFixed(6), requests.conn[row], say("model"), status, ...figures, say("id")],
      classes: [view.selection?.request === row && "chosen"],
      click: () => showRequest(model, view, row),
    };
  });
  const search = () => {
    const wanted = byId("search").value.trim().toLowerCase();
    const fits = requests.texts.map((text) => text.toLowerCase().includes(wanted));
    const searched = ["model", "id", "status", "faults"].map((column) => requests[column]);
    const rows = [...requests.t.keys()].filter((row) => searched.some((column) => fits[column[row]]));
    byId("request-count").textContent = (wanted ? `${count(rows.length)} of ` : "") + count(requests.count);
    list.show(rows);
  };
  byId("search").oninput = search;
  search();
  view.on("range", () => {
    if (!view.selection && !byId("search").value) list.scrollTo(lowerBound(requests.t, view.to) - ROWS_IN_SIGHT);
  });
  view.on("selection", () => list.reveal(view.selection?.request));
}

function showRequest(model, view, row) {
  const [start, end] = [model.requests.t[row], model.requestEnds[row]];
  view.select(explain(model, "request", row).selection);
  if (end < view.from || start > view.to || view.x(end) - view.x(start) < 8) view.showAround(start, end);
}

function addFrameList(model, view) {
  const { frames, requests } = model;
  const columns = { time: timeWidth(model), conn: 4, leg: 14.1, stream: 6, type: 13.1, bytes: 7, details: 0 };
  let [chosen, span] = [undefined, null];
  const say = (lines) => {
    byId("detail").hidden = !lines.length;
    byId("detail").textContent = inert(lines.filter(Boolean).join("\n"));
  };
  const choose = (row) => {
    chosen = row;
    say(model.describeFrame(row));
    view.pin(frames.t[row]);
    list.reveal(row);
  };
  const list = new List(byId("frames"), columns, (row) => {
    const [t, type, fault] = [frames.t[row], frames.say("type", row), frames.say("fault", row)];
    const text = shortened(model.frameDetails(row).filter(Boolean).join(", "), 300);
    const kind = el(frameColor(type) === "bad" ? "span.bad" : "span", type);
    const details = el("span", fault && el("span.fault", `[${fault}] `), text);
    const { start, end } = span ?? { start: view.from, end: view.to };
    return {
      cells: [
        t.toFixed(6),
        frames.conn[row],
        LEG_NAMES[frames.leg[row]],
        frames.stream[row],
        kind,
        frames.length[row],
        details,
      ],
      classes: [row === chosen && "chosen", (t < start - 2e-6 || t > end + 2e-6) && "outside"],
      click: () => choose(row),
    };
  });
  const followView = () => view.selection || list.scrollTo(lowerBound(frames.t, view.to) - ROWS_IN_SIGHT);
  const listSelection = () => {
    const { connection, call, request, frame } = view.selection ?? {};
    const rows = connection && model.framesOf(connection, call);
    const shared = request !== undefined && call.requests.length > 1;
    span = shared ? { start: requests.t[request], end: model.requestEnds[request] } : (call ?? connection ?? null);
    const about = call ? model.describeCall(call) : connection ? model.describeConnection(connection) : [];
    const subject = rows ? `${count(rows.length)} on ${about[0]}` : count(frames.count);
    byId("subject").textContent = inert(subject + (shared ? `, which carries ${call.requests.length} requests` : ""));
    byId("zoom-selection").hidden = byId("unselect").hidden = !connection;
    chosen = undefined;
    say(request === undefined ? about : model.describeRequest(request));
    list.show(rows ?? null, rows?.length ?? frames.count);
    if (shared) list.scrollTo(rows.findIndex((row) => frames.t[row] >= span.start - 2e-6));
    if (frame !== undefined) choose(frame);
    followView();
  };
  byId("zoom-selection").onclick = () => view.showAround(span.start, span.end);
  byId("unselect").onclick = () => view.select(null);
  view.on("selection", listSelection);
  view.on("range", followView);
  listSelection();
}

function addLog(model, view) {
  const { log } = model;
  byId("log").hidden = !log.count;
  byId("log-count").textContent = log.count
    ? `${many(log.count, "line")}, timed as the proxy read them. The list follows the timeline.`
    : "None in this recording.";
  let chosen;
  const choose = (row) => {
    chosen = row;
    view.pin(log.t[row]);
    list.reveal(row);
  };
  const list = new List(byId("log"), { time: timeWidth(model), line: 0 }, (row) => ({
    cells: [log.t[row].toFixed(6), log.say("line", row)],
    classes: [row === chosen && "chosen", (log.t[row] < view.from || log.t[row] > view.to) && "outside"],
    click: () => choose(row),
  }));
  list.show(null, log.count);
  view.on("range", () => list.scrollTo(lowerBound(log.t, view.from) - 1));
  view.on("log", (event) => choose(event.detail));
}
