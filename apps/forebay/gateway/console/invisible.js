// Finds characters that a model reads and a person does not see, such as Unicode tags and direction overrides.

const INVISIBLE = /((?:(?![\t\n\r])[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}])+)/u;
const TAGS = 0xe0000;

/** Pieces of the text: plain at even places, and invisible at odd ones. */
export const splitInvisible = (text) => text.split(INVISIBLE);

/** Tag characters mirror ASCII, so they are spelt as the text that they hide. Any other is given by its code. */
export function spell(run) {
  return run
    .replace(/[^\u{e0020}-\u{e007e}]/gu, (char) => `[U+${char.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}]`)
    .replace(/[\u{e0020}-\u{e007e}]+/gu, (tags) => `[hidden text: ${[...tags].map((tag) => String.fromCharCode(tag.codePointAt(0) - TAGS)).join("")}]`);
}
