const STATUS_INTERVAL_MS = 500;
const MIN_FRAME_INTERVAL_MS = 100;
const REQUEST_TIMEOUT_MS = 5000;

const sections = new Map();
const capacity = document.querySelector("#capacity");
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function sendRequest(path, options = {}) {
  // `fetch` rejects a URL that inherits a login from the address bar.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  if (!response.ok) throw new Error(`${path}: HTTP ${response.status}`);
  return response;
}

// Each frame is requested after the previous one has arrived, so a slow link lowers the rate and adds no delay.
async function streamFrames(name, section) {
  const image = section.querySelector("img");
  while (section.isConnected) {
    const interval = sleep(MIN_FRAME_INTERVAL_MS);
    if (!document.hidden && !section.classList.contains("stale")) {
      try {
        const blob = await (await sendRequest(`sources/${name}/frame.jpg`)).blob();
        const previousUrl = image.src;
        image.src = URL.createObjectURL(blob);
        URL.revokeObjectURL(previousUrl);
        await image.decode();
      } catch {
        await sleep(STATUS_INTERVAL_MS);
      }
    }
    await interval;
  }
}

function createSection(name) {
  const section = document.querySelector("template").content.firstElementChild.cloneNode(true);
  const slider = section.querySelector("input");
  let lastRequest = Promise.resolve();
  section.querySelector("h2").textContent = name;
  slider.addEventListener("input", () => {
    section.querySelector("output").value = slider.valueAsNumber.toFixed(2);
    section.lastInputTime = performance.now();
    const body = slider.value;
    // Requests are chained so that they apply in order, and one that a later value has replaced is skipped.
    lastRequest = lastRequest
      .then(() => body === slider.value && sendRequest(`sources/${name}/strength`, { method: "PUT", body }))
      .catch(() => {});
  });
  document.querySelector("main").append(section);
  sections.set(name, section);
  streamFrames(name, section);
  return section;
}

function showState(section, text, isRunning, isWarning) {
  section.classList.toggle("stale", !isRunning);
  section.querySelector(".state").textContent = text;
  section.querySelector(".state").classList.toggle("warning", isWarning);
}

function showSource(source) {
  const section = sections.get(source.name) ?? createSection(source.name);
  const { fps, latency_ms: latency, frames_out: outputCount, frames_dropped: droppedCount } = source.recent;
  const isRunning = source.state === "running";
  const keepsUp = droppedCount <= 0.01 * (outputCount + droppedCount);
  const verdict = keepsUp ? "keeping up with the source" : "dropping frames";
  showState(section, isRunning ? verdict : source.state, isRunning, !(isRunning && keepsUp));
  section.querySelector(".statistics").textContent =
    `${fps.toFixed(1)} FPS; latency p50 ${latency.p50.toFixed(1)} ms, p99 ${latency.p99.toFixed(1)} ms; ` +
    `${droppedCount} dropped in the last ${source.recent.seconds.toFixed(0)} s`;
  if (!(performance.now() - section.lastInputTime < 4 * STATUS_INTERVAL_MS)) {
    section.querySelector("input").value = source.strength;
    section.querySelector("output").value = source.strength.toFixed(2);
  }
}

function showCapacity({ capacity_fps: fps, target_fps: target, meets_target: meetsTarget }) {
  const verdict = `${meetsTarget ? "meets" : "under"} the target of ${target} FPS`;
  capacity.textContent = fps ? `Capacity ${fps.toFixed(0)} FPS; ${verdict}` : "Waiting for the first frame";
  capacity.classList.toggle("warning", !meetsTarget);
}

for (;;) {
  try {
    const sources = await (await sendRequest("sources")).json();
    for (const [name, section] of sections) {
      if (!sources.some((source) => source.name === name)) {
        section.remove();
        sections.delete(name);
      }
    }
    sources.forEach(showSource);
    showCapacity(sources[0]);
  } catch {
    capacity.textContent = "No connection to Unshade; retrying";
    capacity.classList.add("warning");
    sections.forEach((section) => showState(section, "", false, true));
  }
  await sleep(STATUS_INTERVAL_MS);
}
