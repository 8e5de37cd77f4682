// A change that a button asks of the server: one at a time, and truthful about what came of it.

import { Refusal } from "./api";

const PATIENCE_SECONDS = 15;

/** A phone's connection can stall for minutes without failing. */
function giveUp(): Promise<never> {
  return new Promise((_, fail) => {
    setTimeout(() => {
      fail(new Error(`no answer in ${PATIENCE_SECONDS} s`));
    }, PATIENCE_SECONDS * 1000);
  });
}

export class Change {
  busy = $state(false);
  /** In a sentence. */
  failure = $state("");

  /** `lookAgain` is called whatever comes of it: a refusal too may mean that the page is out of date. */
  async make(work: () => Promise<unknown>, lookAgain: () => void): Promise<void> {
    if (this.busy) return;
    this.busy = true;
    this.failure = "";
    try {
      await Promise.race([work(), giveUp()]);
    } catch (error) {
      const why = error instanceof Error ? error.message : String(error);
      // Without an answer, or with a proxy's in its place, the server may well have done it.
      const isRefused = error instanceof Refusal && error.status >= 400 && error.status < 500;
      this.failure = isRefused
        ? `That was refused: ${why}`
        : `It is not known whether that was done (${why}). This page looks again, and it is safe to ask again.`;
    }
    this.busy = false;
    lookAgain();
  }
}
