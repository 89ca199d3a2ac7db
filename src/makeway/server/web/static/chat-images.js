// Take images for a message, and show them.

import { imageOf, storeImage } from "./conversations.js";
import { element } from "./dom.js";
import { chosenModel, modelsThatSee } from "./models.js";

const TYPES = ["jpeg", "png", "webp", "gif", "tiff"].map((kind) => `image/${kind}`);
const LARGEST_BYTES = 20e6;

export const isImage = (file) => file.type.startsWith("image/");

/** Stores the images and returns their ids. If one is unfit, this throws and stores none. */
export async function takeImages(files) {
  const { name, sees } = chosenModel();
  if (!sees) {
    const [other] = modelsThatSee();
    const advice = other
      ? `Choose one that can, such as ${other}.`
      : "This server has none that can.";
    throw new Error(`The model ${name ?? ""} can't read images. ${advice}`);
  }
  for (const file of files) {
    if (!TYPES.includes(file.type))
      throw new Error(
        `${file.name} is not a JPEG, PNG, WebP, GIF or TIFF. Save it as one of those.`,
      );
    if (file.size > LARGEST_BYTES) throw new Error(`${file.name} has over 20 MB. Make it smaller.`);
  }
  // The files are copied, since the browser can't read a file once it has changed on disk.
  const copy = async (file) => new Blob([await file.arrayBuffer()], { type: file.type });
  return (await Promise.all(files.map(copy))).map(storeImage);
}

export function thumbnail(id) {
  const release = () => URL.revokeObjectURL(node.src);
  const node = element("img", { alt: "An image", onload: release, onerror: release });
  imageOf(id).then((image) => image && (node.src = URL.createObjectURL(image)));
  return node;
}
