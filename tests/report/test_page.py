"""The report in a real Chromium."""

import re

import pytest

from tests.export.traffic import SECRET, everything, record
from tests.record.script import Script, request, streamed
from triton_chaos.record import Filter, Recording, events, layout
from triton_chaos.report import collect, tables
from triton_chaos.wire.http2 import frames
from triton_chaos.wire.peers import CLIENT, SERVER

GUTTER, MARGIN = 150, 14
HOSTILE = "</script><img src=x onerror=alert(1)><!-- $data \x1b[2J\u202e"
SHOWN = "</script><img src=x onerror=alert(1)><!-- $data \\u001b[2J\\u202e"
# Each pixel of a canvas that has the colour of a CSS variable.
PIXELS = """([id, name]) => {
  const canvas = document.getElementById(id);
  const wanted = parseInt(getComputedStyle(canvas).getPropertyValue(`--${name}`).slice(1), 16);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = [];
  for (let at = 0; at < data.length; at += 4) {
    if (data[at + 3] === 255 && (data[at] << 16) + (data[at + 1] << 8) + data[at + 2] === wanted) {
      found.push([(at / 4) % canvas.width, Math.floor(at / 4 / canvas.width)]);
    }
  }
  return found;
}"""


def settle(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")


def pixels(page, canvas, color):
    settle(page)
    return page.evaluate(PIXELS, [canvas, color])


def shown_range(page):
    return tuple(map(float, re.match(r"(\S+) to (\S+) s", page.text_content("#range")).groups()))


def x_of(page, t):
    start, end = shown_range(page)
    return GUTTER + (t - start) / (end - start) * (
        page.locator("#charts").bounding_box()["width"] - GUTTER - MARGIN
    )


def rows(page, name):
    settle(page)
    return page.locator(f"#{name} button").evaluate_all(
        "all => all.map(row => [...row.children].map(cell => cell.textContent))"
    )


def hover(page, canvas, x, y):
    box = page.locator(f"#{canvas}").bounding_box()
    page.mouse.move(box["x"] + x, box["y"] + y)
    return page.text_content("#tooltip")


@pytest.fixture
def crash(tmp_path):
    """A finished call, a cancelled one, a ping, and a stream of two requests that the server's end cuts off."""
    script = Script()
    script.note("fault_added", id=1, name="cancel", spec="cancel:after=1")
    script.note("fault_added", id=2, name="refuse", spec="refuse")
    script.unary(1, id="fine")
    script.open(3)
    script.message(CLIENT, 3, request(id="cancelled"))
    script.event(events.Fired, 3, "cancel", "cancel")
    script.send(CLIENT, frames.reset(3, frames.CANCEL), fault="cancel")
    script.send(SERVER, frames.frame(frames.PING, 0, 0, bytes(8)))
    script.open(5, "ModelStreamInfer")
    for name in ("first", "second"):
        script.message(CLIENT, 5, request("llama", name, size=1000))
    script.send(CLIENT, frames.frame(frames.PING, frames.ACK, 0, bytes(8)))
    script.accept(5)
    script.message(SERVER, 5, streamed("llama", "first"))
    for number in range(40):
        script.note("server_log", line=f"line {number}")
    script.event(events.Shut, CLIENT, 1, True, None)
    script.event(events.Closed, "the server reset the connection")
    evidence = {"signature": "SIGSEGV in a < b", "stack": ["a", "b"]}
    script.note("finding", kind="crash", message="Triton died of SIGSEGV", evidence=evidence)
    return script.save(tmp_path)


def test_the_verdict_comes_first_with_its_evidence_and_what_was_in_flight(show, crash):
    page = show(crash.path)
    assert page.inner_text("body").startswith("Triton died of SIGSEGV")
    assert "SIGSEGV in a < b" in page.inner_text("#findings")
    assert page.text_content("#findings pre") == "a\nb"
    assert re.search(r"cancel:after=1\s+unknown\s+1\s+refuse\s+unknown\s+never", page.inner_text("#faults"))
    page.click("text=2 requests in flight")
    page.click("#findings tr:has-text('second') button")
    assert "ModelStreamInfer on llama, id second" in page.text_content("#detail")
    assert "carries 2 requests" in page.text_content("#subject")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_fault_and_the_crash_are_drawn_at_their_times(show, crash, scheme):
    page = show(crash.path)
    page.emulate_media(color_scheme=scheme)
    settle(page)
    marker = [x for x, _ in pixels(page, "lanes", "fault")]
    assert (min(marker) + max(marker)) / 2 == pytest.approx(x_of(page, 0.010), abs=2)
    for canvas in ("lanes", "plot-requests", "plot-pings"):
        assert max(x for x, _ in pixels(page, canvas, "bad")) == pytest.approx(
            x_of(page, crash.findings()[0].t), abs=2
        )


def test_the_plots_read_off_what_the_frames_say(show, crash):
    page = show(crash.path)
    settle(page)
    assert "in flight: 2" in hover(page, "plot-requests", x_of(page, 0.03), 20)
    assert "in flight: 0" in hover(page, "plot-requests", x_of(page, 0.0075), 20)
    sent = [each for each in crash.frames(Filter(types="DATA", peer="server")) if each.dir == "sent"]
    assert f"to the server: {sent[-1].details['connection_window'] / 1024:.3g} KiB" in hover(
        page, "plot-connection", x_of(page, 0.03), 20
    )
    between = (sent[-1].length + sent[-2].length) / 1024
    assert f"from the server: 4 ms, {between:.3g} KiB received meanwhile" in hover(
        page, "plot-pings", x_of(page, 0.012), 20
    )


def test_a_click_on_a_request_in_the_timeline_lists_its_frames(show, crash):
    page = show(crash.path)
    bar = pixels(page, "lanes", "ok")
    assert "ModelInfer on echo, id fine" in hover(page, "lanes", *bar[len(bar) // 4])
    page.mouse.down()
    page.mouse.up()
    listed = [(float(row[0]), row[4], int(row[5])) for row in rows(page, "frames")]
    assert listed == [(each.t, each.type, each.length) for each in crash.frames() if each.stream == 1]


def test_zooming_and_panning_move_the_range_and_the_log_follows(show, crash):
    page = show(crash.path)
    settle(page)
    whole = shown_range(page)
    hover(page, "axis", x_of(page, 0.04), 10)
    page.keyboard.down("Control")
    for _ in range(6):
        page.mouse.wheel(0, -100)
        settle(page)
    page.keyboard.up("Control")
    start, end = shown_range(page)
    assert start < 0.04 < end and end - start < (whole[1] - whole[0]) / 5
    lit = page.locator("#log button:not(.outside) span:last-child").all_text_contents()
    assert lit == [each.data["line"] for each in crash.notes("server_log") if start <= each.t <= end] != []
    page.mouse.down()
    hover(page, "axis", x_of(page, 0.039), 10)
    page.mouse.up()
    assert shown_range(page) == pytest.approx((start + 0.001, end + 0.001), abs=2e-5)
    page.keyboard.press("0")
    assert shown_range(page) == pytest.approx(whole, abs=0.005)


def test_text_from_peers_stays_text(show, tmp_path):
    script = Script()
    script.unary(1, HOSTILE, [("x-note", HOSTILE)], id=HOSTILE)
    script.note("server_log", line=HOSTILE + "\ud800")
    script.note("fault_added", name=HOSTILE, spec=HOSTILE)
    evidence = {HOSTILE: HOSTILE, "rows": [{HOSTILE: float("nan")}]}
    script.note("finding", kind=HOSTILE, message=HOSTILE, model=HOSTILE, evidence=evidence)
    page = show(script.save(tmp_path).path)
    for place in ("verdict", "findings", "faults", "models", "requests", "frames", "log"):
        assert SHOWN in page.text_content(f"#{place}")
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_policy_refuses_any_other_script_or_request(show, crash):
    page = show(crash.path)
    refused = page.evaluate(
        """async () => {
          const fetched = await fetch("data:,x").then(() => false, () => true);
          try { document.body.innerHTML = "<b>"; } catch { return fetched; }
        }"""
    )
    assert refused is True
    settle(page)
    page.trouble.clear()


def test_real_traffic_is_counted_and_its_credentials_are_masked(show, triton, tmp_path):
    recording = record(
        triton, tmp_path / "r", everything, faults=[f"abort:first=2,header=x-api-key:{SECRET}"]
    )
    unpacked = """async () => {
      const { tables, ...facts } = JSON.parse(document.getElementById("data").textContent);
      let text = JSON.stringify(facts);
      for (const { packed } of Object.values(tables).flatMap((table) => table.blocks)) {
        const bytes = Uint8Array.from(atob(packed), (char) => char.charCodeAt(0));
        text += await new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).text();
      }
      return text;
    }"""
    assert f"authorization: Bearer {SECRET}" in show(recording, show_secrets=True).evaluate(unpacked)
    page = show(recording)
    assert SECRET not in page.evaluate(unpacked)
    assert page.inner_text("#verdict") == "No findings"
    assert re.search(r"x-api-key:\*\*\*\S*\s+2 calls\s+2\b", page.inner_text("#faults"))
    assert page.text_content("#subject") == f"{sum(1 for _ in Recording(recording).frames()):,}"
    assert [row[3] for row in rows(page, "requests")] == [
        each.status for each in Recording(recording).requests()
    ]
    page.fill("#search", "abort")
    assert page.text_content("#request-count") == "2 of 12"


def test_past_the_bound_the_oldest_frames_are_left_out_and_one_reset_still_shows(show, tmp_path, monkeypatch):
    monkeypatch.setattr(collect, "MOST_FRAMES", 10_000)
    monkeypatch.setattr(tables, "BLOCK_ROWS", 1000)
    script = Script()
    for number in range(7000):
        script.send(CLIENT, frames.reset(1, 8) if number == 5000 else frames.frame(frames.DATA, 0, 1))
    page = show(script.save(tmp_path).path)
    assert "The oldest 4,000 frames are left out" in page.inner_text("#problems")
    assert min(x for x, _ in pixels(page, "lanes", "bad")) == pytest.approx(x_of(page, 5.001), abs=2)
    assert rows(page, "frames")[-1][0] == "7.000000"
    page.eval_on_selector("#frames", "list => list.scrollTop = 0")
    settle(page)
    assert rows(page, "frames")[0][0] == "2.001000"
    assert page.locator("*").count() < 500


def test_a_lost_header_gives_no_date(show, tmp_path):
    segment = layout.segment_path(Script().save(tmp_path).path, 1)
    segment.write_bytes(segment.read_bytes()[:60])
    assert "UTC" not in show(segment).inner_text("#facts")


def test_a_recording_that_is_cut_off_before_any_traffic_says_so(show, tmp_path):
    recording = Script().save(tmp_path).path
    segment = layout.segment_path(recording, 1)
    segment.write_bytes(segment.read_bytes()[:-60])
    page = show(recording)
    assert page.inner_text("#verdict") == "No findings as far as the recording goes"
    assert "is cut off" in page.inner_text("#problems")
    assert rows(page, "frames") == []
