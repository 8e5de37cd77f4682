// What every page knows of the server, and of how it is being shown.

import { MediaQuery } from "svelte/reactivity";
import type { Api } from "./api";
import { place } from "./place.svelte";

const prefersDark = new MediaQuery("prefers-color-scheme: dark");

class Shell {
  overview = $state.raw<Api["Overview"]>();
  /** The server's time, second by second. */
  now = $state(place.now());
  theme = $derived(
    place.query.theme === "dark" || (place.query.theme !== "light" && prefersDark.current) ? "dark" : "light",
  );
}

export const shell = new Shell();
