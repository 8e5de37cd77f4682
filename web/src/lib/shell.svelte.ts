// What every page knows of the server, and of how it is being shown.

import { MediaQuery } from "svelte/reactivity";
import type { Api } from "./api";
import { place } from "./place.svelte";
import { seconds } from "./time";
import { duration } from "./words";

const prefersDark = new MediaQuery("prefers-color-scheme: dark");

class Shell {
  overview = $state.raw<Api["Overview"]>();
  /** The server's time, second by second. */
  now = $state(place.now());
  /** Whether the server would take a change from this reader. */
  mayChange = $derived(this.overview !== undefined && this.overview.login?.role !== "viewer");
  theme = $derived(
    place.query.theme === "dark" || (place.query.theme !== "light" && prefersDark.current) ? "dark" : "light",
  );
}

export const shell = new Shell();

export const ago = (at: string | null): string => (at ? `${duration(shell.now - seconds(at))} ago` : "never");
