// The images that wait to be sent with each conversation's next message. They are pasted, dropped or chosen.

import { commands, showingErrors } from "./actions.js";
import { current } from "./api.js";
import { byId } from "./dom.js";

const MAX_COUNT = 4;
const MAX_MIB = 5;

const picker = /** @type {HTMLInputElement} */ (byId("image-files"));
/** @type {Map<string, File[]>} */
const waiting = new Map();

/** @returns {File[]} */
export const attachedImages = () => waiting.get(current.id) ?? [];

/** @param {File[]} files @param {string} [id] the conversation's */
export function detach(files, id = current.id) {
  waiting.set(id, (waiting.get(id) ?? []).filter((file) => !files.includes(file)));
  showImages();
}

export function showImages() {
  const item = (/** @type {File} */ file) => {
    const image = Object.assign(new Image(), { src: URL.createObjectURL(file), alt: "" });
    image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
    const button = Object.assign(document.createElement("button"), { type: "button", ariaLabel: `Remove ${file.name}` });
    button.append(image, "×");
    button.onclick = () => (detach([file]), byId("message").focus());
    const row = document.createElement("li");
    row.append(button);
    return row;
  };
  byId("attachments").replaceChildren(...attachedImages().map(item));
}

/** @param {File} file @returns {Promise<string>} */
export function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1]);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {File[]} files */
async function attach(files) {
  for (const file of files) {
    if (!picker.accept.split(",").includes(file.type)) throw new Error(`${file.name} is no PNG, JPEG, GIF or WebP image.`);
    if (file.size > MAX_MIB << 20) throw new Error(`${file.name} is larger than ${MAX_MIB} MiB. Scale it down.`);
    if (attachedImages().length === MAX_COUNT) throw new Error(`A message may have ${MAX_COUNT} images at most.`);
    waiting.set(current.id, [...attachedImages(), file]);
    showImages();
  }
}

/** @param {Event} event @param {FileList | null | undefined} list */
function take(event, list) {
  const files = [...(list ?? [])];
  if (!files.length) return;
  event.preventDefault();
  void showingErrors(() => attach(files));
}

commands.attach = () => picker.click();
picker.addEventListener("change", (event) => (take(event, picker.files), (picker.value = "")));
// A spreadsheet copies its cells both as text and as a picture, and the text is what the user means.
byId("message").addEventListener("paste", (event) => event.clipboardData?.getData("text/plain") || take(event, event.clipboardData?.files));
byId("composer").addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
byId("composer").addEventListener("drop", (event) => take(event, event.dataTransfer?.files));
addEventListener("beforeunload", (event) => [...waiting.values()].some((files) => files.length) && event.preventDefault());
