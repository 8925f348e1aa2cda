const frames = [...document.querySelectorAll(".frame")];
const panels = [...document.querySelectorAll(".panel")];
const loopStart = frames.findIndex((frame) => frame.classList.contains("repeats"));
const last = frames.length - 1;
const back = document.getElementById("back");
const on = document.getElementById("on");
let current = 0;

function show(wanted) {
  current = Math.min(Math.max(wanted, 0), last);
  frames.forEach((frame, place) => {
    frame.classList.toggle("current", place === current);
    frame.classList.toggle("ahead", place > current);
    panels[place].hidden = place !== current;
  });
  back.disabled = current === 0;
  on.disabled = current === last && loopStart < 0;
}

function go(wanted) {
  show(wanted);
  frames[current].scrollIntoView({ block: "nearest", inline: "nearest" });
  history.replaceState(null, "", `#${current}`);
}

const next = () => (current === last && loopStart >= 0 ? loopStart : current + 1);
const previous = () => current - 1;
const keys = {
  ArrowRight: next,
  ArrowDown: next,
  ArrowLeft: previous,
  ArrowUp: previous,
  Home: () => 0,
  End: () => last,
};

addEventListener("keydown", (event) => {
  if (Object.hasOwn(keys, event.key) && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    go(keys[event.key]());
  }
});
back.addEventListener("click", () => go(previous()));
on.addEventListener("click", () => go(next()));
frames.forEach((frame, place) => frame.addEventListener("click", () => go(place)));

function showLinked() {
  const linked = Number.parseInt(location.hash.slice(1), 10);
  if (linked) go(linked);
  else show(0);
}
addEventListener("hashchange", showLinked);
showLinked();
