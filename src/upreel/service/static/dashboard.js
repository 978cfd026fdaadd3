import { element } from "./element.js";

const REFRESH_MS = 1000;
const SHOWN = 30;
const $ = (selector) => document.querySelector(selector);
const faint = (text) => element("div", { className: "faint" }, text);
const clock = (seconds) => `${Math.floor(seconds / 3600)}:${new Date(seconds * 1000).toISOString().slice(14, 19)}`;
const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const gigabytes = (bytes) => `${(bytes / 1e9).toFixed(1)} GB`;

function say(place, text) {
  Object.assign($(place), { textContent: text, hidden: !text });
}

async function call(path, method = "GET", body = undefined) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, "Content-Type": "application/json" };
  const reply = await fetch(`v1/${path}`, { method, headers, body: body && JSON.stringify(body) });
  if (reply.status === 401) {
    delete sessionStorage.token;
    throw new Error("That is not the service's token.");
  }
  if (!reply.ok) throw new Error((await reply.json()).detail);
  return reply.headers.get("Content-Type") === "image/png" ? reply.blob() : reply.json();
}

function progressOf({ progress, report, error }) {
  if (error) return [element("div", { className: "error" }, error)];
  if (progress?.delay_ms) {
    const lost = progress.frames_dropped + progress.frames_unsent;
    return [`${progress.model_now}, ${progress.delay_ms.now} ms delay`, faint(`${progress.frames} frames, ${lost} lost`)];
  }
  if (progress) {
    const left = progress.seconds_left === null ? "" : `, ${clock(progress.seconds_left)} left`;
    const bar = element("progress", { max: progress.frames_in_all, value: progress.frames });
    return [bar, faint(`${progress.fps.toFixed(1)} fps${left}`)];
  }
  if (!report) return [];
  return [`${count(report.frames, "frame")} at ${report.width}×${report.height}`, ...report.notes.map(faint)];
}

function stagesOf({ progress }) {
  return Object.entries(progress?.busy ?? {}).map(([stage, share]) => {
    const isLimit = stage === progress.bottleneck;
    const parts = [element("span", {}, stage), element("meter", { value: share }), isLimit && " bottleneck"];
    return element("div", { className: isLimit ? "stage limit" : "stage" }, ...parts);
  });
}

function usageOf({ usage }) {
  const parts = [
    usage.watt_hours !== null && `${usage.watt_hours.toFixed(2)} Wh`,
    usage.cost !== null && `cost ${usage.cost.toPrecision(2)}`,
  ];
  return usage.device_seconds ? [`${usage.device_seconds.toFixed(0)} device-s`, ...parts.filter(Boolean).map(faint)] : [];
}

function actionsOf(job) {
  const act = (path, method) => call(`${job.kind}/${job.id}${path}`, method).then(refresh, (error) => say("#refusal", error.message));
  return [
    job.kind === "jobs" && job.state !== "failed" && element("button", { onclick: () => compare(job) }, "Compare"),
    ["queued", "running"].includes(job.state) && element("button", { onclick: () => act("", "DELETE") }, "Cancel"),
    ["failed", "cancelled"].includes(job.state) && element("button", { onclick: () => act("/retry", "POST") }, "Retry"),
  ];
}

// A row's cells are replaced only when they change, so that a click or a selection survives a refresh.
function showJobs(jobs) {
  const rows = jobs.map((job) => {
    const state = element("span", { className: `state ${job.state}` }, job.state);
    const cells = [[job.input, faint(job.output ?? "")], [state], progressOf(job), stagesOf(job), usageOf(job), actionsOf(job)];
    const row = document.getElementById(job.id) ?? element("tr", { id: job.id }, ...cells.map(() => element("td")));
    cells.forEach((parts, index) => {
      const cell = element("td", {}, ...parts);
      if (!cell.isEqualNode(row.children[index])) row.children[index].replaceWith(cell);
    });
    return row;
  });
  if (rows.map((row) => row.id).join() !== [...$("#jobs").children].map((row) => row.id).join()) {
    $("#jobs").replaceChildren(...rows);
  }
}

function showDevices(status, jobs) {
  const lines = [
    ...status.nodes.map((node, index) => {
      const name = status.is_cluster ? `Node ${index + 1}` : "This machine";
      return `${name}: ${count(node.cores, "core")}, ${count(node.gpus, "GPU")}, ${gigabytes(node.memory)}`;
    }),
    status.is_cluster && `${count(status.nodes.length, "node")}; ${count(status.devices_requested, "device")} asked of the autoscaler`,
    ...status.gpus.map(
      (gpu) =>
        `${gpu.name}: ${Math.round(gpu.use_ratio * 100)}% busy, ${gigabytes(gpu.memory_used_bytes)} of ` +
        `${gigabytes(gpu.memory_total_bytes)}, ${gpu.temperature_celsius} °C, ${Math.round(gpu.power_watts)} W`,
    ),
    ...jobs.filter((job) => job.progress).map(({ input, progress: { workers, model, engine, precision } }) =>
      `${count(workers, "worker")} on ${input}: ${model}, ${engine} ${precision}`),
  ];
  $("#devices").replaceChildren(...lines.filter(Boolean).map((line) => element("li", {}, line)));
}

async function refresh() {
  try {
    if (!sessionStorage.token) return;
    const list = async (kind, state) =>
      (await call(`${kind}?limit=${SHOWN}${state ? `&state=${state}` : ""}`))[kind].map((job) => ({ ...job, kind }));
    const lists = ["running", "queued", ""].flatMap((state) => ["streams", "jobs"].map((kind) => list(kind, state)));
    const [status, ...found] = await Promise.all([call("status"), ...lists]);
    const jobs = [...new Map(found.flat().map((job) => [job.id, job])).values()];
    const total = (state) => status.jobs[state] + status.streams[state];
    const states = ["running", "queued", "done", "failed", "cancelled"];
    const unshown = states.reduce((sum, state) => sum + total(state), -jobs.length);
    say("#summary", states.slice(0, 4).map((state) => `${total(state)} ${state}`).join(" · "));
    say("#more", jobs.length ? (unshown > 0 ? `and ${unshown} more` : "") : "Nothing has been submitted yet.");
    showJobs(jobs);
    showDevices(status, jobs);
    say("#problem", "");
  } catch (error) {
    say("#problem", error instanceof TypeError ? "The service is not answering." : error.message);
  } finally {
    $("#sign-in").hidden = !($("main").hidden = !sessionStorage.token);
  }
}

async function compare(job) {
  const [canvas, slider] = [$("#comparison canvas"), $("#comparison input")];
  say("#comparison h2", job.input);
  say("#comparison p", "Upscaling a frame…");
  canvas.hidden = true;
  $("#comparison").showModal();
  try {
    const picture = await createImageBitmap(await call(`jobs/${job.id}/comparison`));
    const [width, height] = [picture.width / 2, picture.height];
    const context = Object.assign(canvas, { width, height, hidden: false }).getContext("2d");
    slider.oninput = () => {
      const split = Math.round((width * slider.value) / 100);
      context.drawImage(picture, 0, 0);
      context.drawImage(picture, width + split, 0, width - split, height, split, 0, width - split, height);
      context.fillStyle = "white";
      context.fillRect(split - 1, 0, 2, height);
    };
    slider.oninput();
    say("#comparison p", "A busy part of one frame, at the output's size.");
  } catch (error) {
    say("#comparison p", error.message);
  }
}

$("#comparison button").onclick = () => $("#comparison").close();
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.token = event.target.token.value.trim();
  refresh();
};
$("#submit").onsubmit = async (event) => {
  event.preventDefault();
  const { kind, priority, ...request } = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
  try {
    await call(kind, "POST", { ...request, priority: Number(priority ?? 0) });
    event.target.input.value = event.target.output.value = "";
    say("#refusal", "");
    refresh();
  } catch (error) {
    say("#refusal", error.message);
  }
};

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
