<script lang="ts">
  import { tick, type Component } from "svelte";
  import { answer, api } from "./lib/api";
  import { Asked, pace } from "./lib/asked.svelte";
  import { place } from "./lib/place.svelte";
  import { shell } from "./lib/shell.svelte";
  import { seconds } from "./lib/time";
  import { duration, plain } from "./lib/words";
  import Changes from "./pages/Changes.svelte";
  import Fabric from "./pages/Fabric.svelte";
  import Finding from "./pages/Finding.svelte";
  import Host from "./pages/Host.svelte";
  import Hosts from "./pages/Hosts.svelte";
  import Link from "./pages/Link.svelte";
  import Links from "./pages/Links.svelte";
  import Lost from "./pages/Lost.svelte";
  import Now from "./pages/Now.svelte";
  import Report from "./pages/Report.svelte";
  import Reports from "./pages/Reports.svelte";
  import SignIn from "./pages/SignIn.svelte";
  import Sources from "./pages/Sources.svelte";
  import TestPages from "./pages/TestPages.svelte";
  import Usage from "./pages/Usage.svelte";
  import Who from "./pages/Who.svelte";
  import Header from "./shell/Header.svelte";

  /** Each section's list, and its page for one name. */
  const SECTIONS: [string, Component | undefined, Component<{ name: string }>?][] = [
    ["", Now],
    ["findings", Now, Finding],
    ["links", Links, Link],
    ["fabric", Fabric, Fabric],
    ["hosts", Hosts, Host],
    ["who", undefined, Who],
    ["usage", Usage],
    ["reports", Reports, Report],
    ["sources", Sources],
    ["changes", Changes],
  ];

  function decoded(text: string): string {
    try {
      return decodeURIComponent(text);
    } catch {
      return text;
    }
  }

  const section = $derived(place.path.split("/")[1] ?? "");
  const name = $derived(decoded(place.path.slice(section.length + 2).replace(/\/$/, "")) || (place.query.name ?? ""));
  const [, List, Named] = $derived(SECTIONS.find(([own]) => own === section) ?? []);
  let main = $state<HTMLElement>();

  const overview = new Asked(
    async (signal) => {
      const got = await answer(api.GET("/api/v1/overview", { signal }));
      place.ahead = seconds(got.now) - Date.now() / 1000;
      place.window = got.window_seconds;
      pace.every = Math.min(Math.max(got.window_seconds, 2), 10);
      [shell.overview, shell.now] = [got, place.now()];
      return got;
    },
    () => true,
  );

  const isLocked = $derived(overview.error?.status === 401);

  $effect.pre(() => {
    if (isLocked) shell.overview = undefined;
  });
  $effect.pre(() => {
    document.documentElement.dataset.theme = shell.theme;
  });
  $effect(() => {
    const timer = setInterval(() => (shell.now = place.now()), 1000);
    return () => clearInterval(timer);
  });

  let shown = place.path;
  $effect(() => {
    if (place.path === shown) return;
    shown = place.path;
    scrollTo(0, 0);
    void tick().then(() => main?.focus({ preventScroll: true }));
  });

  function follow(event: MouseEvent): void {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    const href = link?.getAttribute("href") ?? "";
    const isPlain = !(event.button || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (isPlain && href.startsWith("/") && !href.startsWith("/api/")) {
      event.preventDefault();
      place.go(href);
    }
  }
</script>

<svelte:window onpopstate={place.read} onclick={follow} />
<svelte:head><title>{plain(name) || section || "now"} · Reconcile</title></svelte:head>

<Header
  section={section === "fabric" ? "links" : section}
  lost={Boolean(overview.error) && !isLocked}
  skip={() => main?.focus()}
/>
<main bind:this={main} tabindex="-1">
  {#if place.cut && !isLocked}
    <p class="notice" role="status">
      This page shows at most {duration(place.cut)}, so it has only the last {duration(place.cut)} of the range.
    </p>
  {/if}
  {#key `${section}/${name}`}
    {#if isLocked}
      <SignIn why={overview.error?.message ?? ""} />
    {:else if place.mistake}
      <Lost />
    {:else if section === "findings" && name === "test"}
      <TestPages />
    {:else if name && Named}
      <Named {name} />
    {:else if !name && List}
      <List />
    {:else}
      <Lost />
    {/if}
  {/key}
</main>
