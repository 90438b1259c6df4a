// Sends what is dropped or chosen as one STOW-RS request, and keeps the page of an upload up to date.

const zone = document.querySelector("#drop");
const bar = zone.querySelector("progress");
const message = zone.querySelector("[role=status]");

// Lists the files at or below a dropped entry, each as [path, file].
async function filesOf(entry) {
  if (entry.isFile) {
    return [[entry.fullPath.slice(1), await new Promise((done, fail) => entry.file(done, fail))]];
  }
  const reader = entry.createReader();
  const found = [];
  // A folder is listed in batches, and an empty one is the last.
  for (;;) {
    const batch = await new Promise((done, fail) => reader.readEntries(done, fail));
    if (!batch.length) return found.flat();
    found.push(...(await Promise.all(batch.map(filesOf))));
  }
}

// The blob only refers to the files, so the browser reads them from disk as it sends.
function multipart(files, boundary) {
  const parts = files.flatMap(([path, file]) => [
    `--${boundary}\r\nContent-Type: application/${/\.zip$/i.test(path) ? "zip" : "dicom"}\r\n`,
    `Content-Location: ${encodeURIComponent(path)}\r\nContent-Length: ${file.size}\r\n\r\n`,
    file,
    "\r\n",
  ]);
  return new Blob([...parts, `--${boundary}--\r\n`]);
}

// Resolves to the address of the upload's page.
function send(files) {
  const boundary = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const request = new XMLHttpRequest();
  request.open("POST", `${location.origin}/dicom-web/studies`);
  request.setRequestHeader("Content-Type", `multipart/related; type="application/dicom"; boundary=${boundary}`);
  request.upload.onprogress = ({ loaded, total }) => {
    bar.value = loaded / total;
    const megabytes = (bytes) => (bytes / 2 ** 20).toFixed(1);
    message.textContent = loaded < total ? `Sent ${megabytes(loaded)} of ${megabytes(total)} MB.` : "Storing the files.";
  };
  return new Promise((done, fail) => {
    request.onload = () => {
      const page = request.getResponseHeader("Location");
      page ? done(page) : fail(new Error(request.responseText));
    };
    request.onerror = () => fail(new Error("The node did not answer, or a file could not be read. Send the files again."));
    request.send(multipart(files, boundary));
  });
}

async function upload(listing) {
  if (!bar.hidden) return;
  bar.hidden = false;
  bar.removeAttribute("value");
  message.textContent = "Listing the files.";
  window.onbeforeunload = (event) => event.preventDefault();
  try {
    const files = await listing;
    if (!files.length) throw new Error("There are no files in it.");
    const page = await send(files);
    window.onbeforeunload = null;
    message.textContent = "";
    location.assign(page);
  } catch (error) {
    window.onbeforeunload = null;
    message.textContent = `The upload failed. ${error.message}`;
  }
  bar.hidden = true;
}

for (const input of zone.querySelectorAll("input")) {
  input.onchange = () => {
    upload([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
    input.value = "";
  };
}

// The whole page takes a drop. Beside the zone, the browser would otherwise open the file.
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  zone.classList.add("over");
};
document.ondragleave = () => zone.classList.remove("over");
document.ondrop = (event) => {
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  if (!items.length) return;
  event.preventDefault();
  zone.classList.remove("over");
  zone.scrollIntoView({ block: "nearest" });
  // What is dragged from another program, and not from the disk, is a file without an entry.
  const listings = items.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry ? filesOf(entry) : [[file.name, file]];
  });
  upload(Promise.all(listings).then((lists) => lists.flat()));
};

const outcome = document.querySelector("#outcome");
let shown = outcome?.innerHTML;
while (outcome) {
  await new Promise((done) => setTimeout(done, outcome.querySelector("#working") ? 500 : 2000));
  if (document.hidden) continue;
  const text = await fetch(location.origin + location.pathname).then((answer) => answer.text(), () => "");
  const now = new DOMParser().parseFromString(text, "text/html").querySelector("#outcome");
  if (now && now.innerHTML !== shown) {
    shown = now.innerHTML;
    outcome.replaceChildren(...now.childNodes);
  }
}
