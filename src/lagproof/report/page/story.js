
// The list of lost requests, and the story of the one that is chosen.

const PAGE = 8; // Rows of the list.
const NEARBY = 4; // Events shown before and after a request whose pod is unknown.

function decode(data) {
  return data.lost.map(([sent, ended, lane, ...words]) => {
    const [cause, asked, way, ending, outcome, view] = words.map((n) => data.words[n]);
    // A time-out ends long after the fault that caused it, so it is marked where it was sent.
    const markAt = outcome === "timeout" ? sent : ended;
    return { sent, ended, markAt, lane: data.lanes[lane], cause, asked, way, ending, outcome, view };
  });
}

function prose(text) {
  const parts = text.split("`");
  return parts.length % 2 ? parts.map((part, n) => (n % 2 ? make("code", "", part) : part)) : [text];
}

function describeRoute({ sent, lane, asked, way, outcome, view }) {
  if (!lane.containers) return `${asked}, ${way}.`;
  let text = `${asked}, ${way}, ${outcome === "cut" ? "was open on" : "went to"} ${lane.name}`;
  if (lane.deleted === null || sent < lane.deleted) return `${text}.`;
  text += ` ${seconds(sent - lane.deleted)} after that pod's deletion.`;
  const spans = lane.routes.find((route) => route.name === view)?.spans ?? [];
  const span = spans.findLast(([from]) => from <= sent);
  if (!span) return text;
  const whose = ["proxy", "ingress"].includes(view) ? `The ${view}` : `The proxy on ${view}`;
  return `${text} ${whose} led there until ${seconds(span[1] - lane.deleted)} after it.`;
}

// A pod's own history, or else what happened to any pod just before and after.
function context({ lane, sent }) {
  if (lane.containers) return lane.history;
  const next = lane.history.filter(([at]) => at <= sent).length;
  return lane.history.slice(Math.max(next - NEARBY, 0), next + NEARBY);
}

function story(request, data, timeline) {
  const { sent, ended, lane, cause } = request;
  const own = [[ended, `this request: ${request.ending}`, "own"]];
  if (request.outcome !== "cut") own.unshift([sent, "this request: sent", "own"]);
  const moments = [...context(request), ...own].sort((a, b) => a[0] - b[0]);
  const zoomButton = make("button", "", "Zoom to it");
  zoomButton.addEventListener("click", () => {
    const near = [sent, request.markAt, lane.deleted ?? sent];
    timeline.zoom(Math.min(...near) - 0.5, Math.max(...near) + 0.5);
  });
  const parts = [
    make("h3", "", zoomButton, "Lost to ", make("span", "", cause)),
    make("p", "", describeRoute(request)),
    make("ol", "", ...moments.map(([at, text, kind]) => moment("li", at, text, kind))),
  ];
  if (data.remedies[cause]) {
    parts.push(make("p", "fix", make("b", "", "Fix"), " ", ...prose(data.remedies[cause])));
  }
  if (lane.output) {
    const title = make("summary", "", `Output of ${lane.name}`);
    parts.push(make("details", "", title, make("pre", "", lane.output)));
  }
  return parts;
}

function moment(tag, at, text, className) {
  return make(tag, className, make("time", "", seconds(at)), text);
}

function start(section, data) {
  const find = (selector) => section.querySelector(selector);
  const all = decode(data);
  const hiddenCauses = new Set();
  let [shown, index] = [all, 0];
  const timeline = new Timeline(find(".timeline"), data, all, (request) => {
    choose(shown.indexOf(request));
    find(".story p").scrollIntoView({ block: "nearest", behavior: "smooth" });
  });

  function choose(wanted) {
    index = Math.max(Math.min(Math.trunc(wanted), shown.length - 1), 0);
    const request = shown[index];
    timeline.show(shown, request);
    find(".chosen").hidden = !request;
    if (!request) return;
    const focused = find(".list ol").contains(document.activeElement);
    const first = index - (index % PAGE);
    find(".list ol").replaceChildren(...shown.slice(first, first + PAGE).map(row(first)));
    if (focused) find("[aria-current=true]").focus();
    find(".list input").value = index + 1;
    find(".list label span").textContent = count(shown.length);
    find("[data-step='-1']").disabled = index === 0;
    find("[data-step='1']").disabled = index === shown.length - 1;
    find(".story").dataset.cause = request.cause;
    find(".story").replaceChildren(...story(request, data, timeline));
  }

  const row = (first) => (request, n) => {
    const button = moment("button", request.sent, `${request.asked}: ${request.ending}`);
    button.dataset.cause = request.cause;
    button.setAttribute("aria-current", first + n === index);
    button.addEventListener("click", () => choose(first + n));
    return make("li", "", button);
  };

  const tally = new Map();
  for (const { cause } of all) tally.set(cause, (tally.get(cause) ?? 0) + 1);
  const causes = [...tally].sort((a, b) => b[1] - a[1]);
  for (const [cause, lost] of causes) {
    const chip = make("button", "", `${cause} ${count(lost)}`);
    chip.dataset.cause = cause;
    chip.setAttribute("aria-pressed", true);
    chip.addEventListener("click", () => {
      if (!hiddenCauses.delete(cause)) hiddenCauses.add(cause);
      chip.setAttribute("aria-pressed", !hiddenCauses.has(cause));
      const before = shown[index];
      shown = all.filter((request) => !hiddenCauses.has(request.cause));
      choose(shown.indexOf(before));
    });
    find(".causes").append(chip);
  }
  if (all.length) find(".hint").prepend("Click a lost request for its story. ");
  for (const button of section.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => choose(index + Number(button.dataset.step)));
  }
  find(".list input").addEventListener("change", (event) => choose(event.target.value - 1));
  find(".list ol").addEventListener("keydown", (event) => {
    const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -PAGE, PageDown: PAGE }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(index + step);
  });
  choose(all.findIndex((request) => request.cause === causes[0][0]));
}

const runs = JSON.parse(document.getElementById("data").textContent);
document.querySelectorAll(".run").forEach((section, n) => start(section, runs[n]));
