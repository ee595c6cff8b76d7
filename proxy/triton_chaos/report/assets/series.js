// What the plots show. A series has ascending `times` and their `values`.

class Series {
  times = [];
  values = [];

  constructor(name, color, style) {
    Object.assign(this, { name, color, style });
  }

  add(t, value) {
    if (Number.isNaN(value)) return;
    this.times.push(t);
    this.values.push(value);
  }
}

function requestsInFlight(model) {
  const series = new Series("in flight", "up", "area");
  const starts = model.requests.t.toSorted();
  const ends = model.requestEnds.filter((_, row) => model.requests.latency[row] !== Infinity).sort();
  for (let started = 0, ended = 0; started < starts.length || ended < ends.length;) {
    const isStart = started < starts.length && !(ends[ended] < starts[started]);
    series.add(isStart ? starts[started++] : ends[ended++], started - ended);
  }
  return [series];
}

/** What each side may still send: on the connection, and on `call` or else on whichever stream moved last. */
function windowsOf(model, connection, call, peer) {
  const { frames } = model;
  const pair = (style) => [new Series("to the server", "up", style), new Series("to the client", "down", style)];
  const [shared, own, initial] = [pair("line"), pair("line"), pair("dashes")];
  for (const row of connection ? model.framesOf(connection) : []) {
    if (peerOf(frames.leg[row]) !== peer) continue;
    const type = frames.say("type", row);
    // DATA uses up its own direction's window. The other frames set that of the opposite one.
    const side = (type === "DATA") === towardsServer(frames.leg[row]) ? 0 : 1;
    shared[side].add(frames.t[row], frames.connection_window[row]);
    if (type === "SETTINGS") initial[side].add(frames.t[row], frames.window[row]);
    else if (!call || model.callOfFrame[row] === call) own[side].add(frames.t[row], frames.window[row]);
  }
  for (const series of [...shared, ...initial]) series.until = connection?.end;
  for (const series of own) series.until = (call ?? connection)?.end;
  for (const series of initial) series.name = `initial, ${series.name}`;
  return { shared, own: [...initial, ...own] };
}

/** The round trips. gRPC's estimate of the BDP rests on the DATA that a ping's sender receives meanwhile. */
function pingsOf(model, peer) {
  const { frames } = model;
  const pings = [];
  const open = new Map();
  const received = new Map();
  for (let row = 0; row < frames.count; row++) {
    if (peerOf(frames.leg[row]) !== peer) continue;
    const type = frames.say("type", row);
    const way = frames.conn[row] * 2 + Number(towardsServer(frames.leg[row]));
    if (type === "DATA") received.set(way, (received.get(way) ?? 0) + frames.length[row]);
    if (type !== "PING") continue;
    const [, ack, opaque] = frames.say("text", row).match(/^(ACK )?(.*)/);
    const back = ack ? way : way ^ 1;
    const [key, total] = [`${back} ${opaque}`, received.get(back) ?? 0];
    if (!ack) {
      pings.push({ row, total, trip: NaN });
      open.set(key, pings.at(-1));
    } else if (open.has(key)) {
      const ping = open.get(key);
      Object.assign(ping, { trip: frames.t[row] - frames.t[ping.row], bytes: total - ping.total });
      open.delete(key);
    }
  }
  return [false, true].map((fromClient) => {
    const series = new Series(fromClient ? "to the server" : "from the server", fromClient ? "up" : "down", "dots");
    const own = pings.filter((ping) => ping.trip >= 0 && towardsServer(frames.leg[ping.row]) === fromClient);
    for (const ping of own) series.add(frames.t[ping.row], ping.trip);
    series.remark = (at) => `, ${size(own[at].bytes)} received meanwhile, connection ${frames.conn[own[at].row]}`;
    return series;
  });
}
