// What the daemon and the browser's peer agree on.

export const RELAY = "ws://127.0.0.1:4000";
/** The password is the one that official peers derive from this passphrase. */
export const ROOM = { id: "interop", passphrase: "room secret", password: "1brr4k7jan7vq" };

/**
 * Once it is escaped twice, a piece of it outgrows a frame, and some pieces end inside an emoji.
 * @param {string} author
 */
export function noteBy(author) {
  return Array.from({ length: 1500 }, (_, line) => `${author} ${line} ${'😀"'.repeat(20)}\n`).join("");
}
