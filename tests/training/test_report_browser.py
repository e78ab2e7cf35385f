"""The page in Chromium. A second page frames it at a given width and reads what was laid out."""

import html
import json
import os
import re
import shutil
import subprocess
import time

import pytest

from albert_tpu.training.report import write_report
from tests.support import unavailable
from tests.training.report_runs import event, healthy, lines, write_run, write_task_run

pytestmark = pytest.mark.slow

OFFLINE = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)
MARKUP = "<img src=x onerror=\"document.title='run'\">"
FRAMES = """<body><pre></pre><script>
const seen = {};
for (const [name, [path, width, scheme]] of Object.entries(%s)) {
  const frame = Object.assign(document.createElement("iframe"), {src: path, width, height: 700});
  // A framed page takes this for the system's preference.
  frame.style.colorScheme = scheme ?? "light";
  frame.onload = () => {
    const page = frame.contentDocument, view = frame.contentWindow;
    const all = selector => [...page.querySelectorAll(selector)];
    const box = element => element.getBoundingClientRect();
    const sticksOut = element => {
      const inner = box(element), outer = box(element.closest("figure"));
      return inner.left < outer.left || inner.right > outer.right || inner.top < outer.top;
    };
    seen[name] = {
      loads: (seen[name]?.loads ?? 0) + 1,
      headline: page.querySelector(".verdict h2").innerText,
      text: page.body.innerText,
      images: page.images.length,
      fetched: view.performance.getEntriesByType("resource").length,
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      curveWidths: all(".plot polyline.training").map(line => box(line).width),
      labelHeight: Math.min(...all(".plot text").map(label => box(label).height)),
      stickingOut: all(".plot text, .plot circle, .legend li").filter(sticksOut).length,
      ink: view.getComputedStyle(page.body).color,
      paper: view.getComputedStyle(page.body).backgroundColor,
    };
    document.querySelector("pre").textContent = JSON.stringify(seen);
  };
  document.body.append(frame);
}
</script>"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    root = tmp_path_factory.mktemp("pages")
    rows = lines(4000, held_out=healthy)
    events = [event("warning", 900, MARKUP + "x" * 300), event("finished", 4000)]
    done = write_run(root / f"{MARKUP}{'long' * 30}", rows, *events, note="y" * 300)
    live = write_run(root / "live", lines(4000, learning_rate=0.00015))
    write_report([str(done)], str(root / "done.html"))
    write_report([str(live), str(done)], str(root / "both.html"))
    labels = [MARKUP, *(f"{'long' * 20} {number}" for number in range(39))]
    counts = [
        [(3 if true else 9) * (true == given) + (given == 1) for given in range(40)]
        for true in range(40)
    ]
    tuned = write_task_run(root / "tuned", labels=labels, counts=counts, events=events[1:])
    write_report([str(tuned)], str(root / "tuned.html"))
    # As a run that was killed a day ago left it.
    with pytest.MonkeyPatch.context() as patch:
        yesterday = time.time() - 86400
        patch.setattr(time, "time", lambda: yesterday)
        killed = write_run(root / "killed", rows)
        for path in killed.iterdir():
            os.utime(path, (yesterday, yesterday))
        write_report([str(killed)], str(root / "killed.html"))
    assert "<title>Learning" in (root / "killed.html").read_text()
    frames = {
        "desk": ["done.html", 1280],
        "desk, dark": ["done.html", 1280, "dark"],
        "phone": ["done.html", 340],
        "phone, two runs": ["both.html", 340],
        "phone, many labels": ["tuned.html", 340],
        "killed": ["killed.html", 800],
    }
    (root / "frames.html").write_text(FRAMES % json.dumps(frames))
    return root / "frames.html"


@pytest.fixture(scope="module")
def seen(pages, tmp_path_factory):
    """What the frames held after 90 seconds of the browser's virtual time."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        unavailable("needs chromium on PATH")
    command = [
        *(chromium, *OFFLINE, *(["--no-sandbox"] if os.geteuid() == 0 else [])),
        f"--user-data-dir={tmp_path_factory.mktemp('profile')}",
        *("--allow-file-access-from-files", "--virtual-time-budget=90000", "--dump-dom"),
    ]
    done = subprocess.run([*command, pages.as_uri()], capture_output=True, check=True, timeout=240)
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout.decode())[1]))


@pytest.mark.parametrize("frame", ["desk", "desk, dark", "phone", "phone, two runs"])
def test_the_page_fits_its_window_with_readable_charts(seen, frame):
    page = seen[frame]
    assert page["headline"] == "Learning and using context"
    assert (page["overflow"], page["stickingOut"], page["fetched"]) == (0, 0, 0)
    assert len(page["curveWidths"]) >= 9
    assert min(page["curveWidths"]) > 150
    assert page["labelHeight"] >= 11


def test_a_large_confusion_matrix_fits_a_phone(seen):
    page = seen["phone, many labels"]
    assert "23 others" in page["text"] and MARKUP in page["text"]
    assert (page["overflow"], page["stickingOut"], page["images"]) == (0, 0, 0)


@pytest.mark.parametrize("frame", ["desk", "desk, dark"])
def test_colours_follow_the_system(seen, frame):
    ink, paper = (max(map(int, re.findall(r"\d+", seen[frame][k]))) for k in ("ink", "paper"))
    assert (ink - paper if "dark" in frame else paper - ink) > 180


def test_markup_in_users_text_is_shown_as_typed(seen):
    assert seen["desk"]["images"] == 0
    assert seen["desk"]["text"].count(MARKUP) == 2


def test_only_a_live_run_reloads(seen):
    assert (seen["desk"]["loads"], seen["phone, two runs"]["loads"]) == (1, 2)


def test_the_page_of_a_killed_run_notices_the_silence(seen):
    assert seen["killed"]["headline"] == "No sign of life"
