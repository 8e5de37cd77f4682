// A question to the server that is asked again when what it depends on changes, and as new data comes.

import { untrack } from "svelte";
import { Refusal } from "./api";

/** Seconds between refreshes, which follow the server's window. */
export const pace = { every: 5 };

export class Asked<T> {
  value = $state.raw<T>();
  /** Beside a value, it means that the value could not be refreshed. */
  error = $state.raw<Refusal>();
  loading = $state(true);
  #again = $state(0);
  #keepsValue = false;

  /** `load` returns nothing while there is nothing to ask. */
  constructor(load: (signal: AbortSignal) => Promise<T> | undefined, isLive: () => boolean = () => false) {
    $effect(() => {
      void this.#again;
      const keepsValue = this.#keepsValue;
      this.#keepsValue = false;
      const { signal, stop } = stoppable();
      let timer: number | undefined;
      const run = async (isRefresh: boolean): Promise<void> => {
        const started = performance.now();
        let failure: Refusal | undefined;
        try {
          const value = isRefresh && document.hidden ? this.value : await load(signal);
          if (signal.aborted) return;
          this.value = value;
        } catch (error) {
          if (signal.aborted) return;
          failure = error instanceof Refusal ? error : new Refusal(String(error), 0);
          if (!isRefresh && !keepsValue) this.value = undefined;
        }
        [this.error, this.loading] = [failure, false];
        // A slow question is asked less often, so that open pages cannot tie the server up.
        const wait = Math.max(pace.every * 1000, (performance.now() - started) * 10);
        const mayPass = failure && (failure.status === 0 || failure.status >= 500);
        if (mayPass || untrack(isLive)) timer = window.setTimeout(() => void run(true), wait);
      };
      this.loading = true;
      void run(false);
      return () => {
        stop();
        clearTimeout(timer);
      };
    });
  }

  again = (): void => {
    this.#again += 1;
  };

  /** The same, but if that fails the page keeps what it shows, with any word on a change. */
  refresh = (): void => {
    this.#keepsValue = true;
    this.again();
  };
}

function stoppable(): { signal: AbortSignal; stop: () => void } {
  const controller = new AbortController();
  return { signal: controller.signal, stop: () => controller.abort() };
}
