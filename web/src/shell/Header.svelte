<script lang="ts">
  import { signIn } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { seconds } from "../lib/time";
  import { duration } from "../lib/words";
  import Range from "./Range.svelte";
  import Search from "./Search.svelte";

  const { section, lost, skip }: { section: string; lost: boolean; skip: () => void } = $props();
  const PAGES = {
    "": "Now",
    links: "Links",
    hosts: "Hosts",
    usage: "Usage",
    reports: "Reports",
    sources: "Sources",
    changes: "Changes",
  };

  let isStillIn = $state(false);
  const until = $derived(shell.overview?.data_until);
  const age = $derived(until ? shell.now - seconds(until) : undefined);
  const isStale = $derived(age !== undefined && age > (shell.overview?.window_seconds ?? 0) * 3 + 15);
  const other = $derived(shell.theme === "dark" ? "light" : "dark");
</script>

<header>
  <button class="skip" onclick={skip}>Skip to the answer</button>
  {#if shell.overview?.simulated}
    <p class="simulated">Simulated data: none of this is from a real network.</p>
  {/if}
  <div class="bar row spread">
    <nav class="row" aria-label="Pages">
      <strong>Reconcile</strong>
      {#each Object.entries(PAGES) as [page, title] (page)}
        <a href={place.to(page)} aria-current={page === section ? "page" : undefined}>{title}</a>
      {/each}
    </nav>
    <div class="row controls">
      <Search />
      <Range />
      <a class="button" href={place.with({ theme: other })} aria-label="Use the {other} theme">◐</a>
      {#if shell.overview?.login}
        <button onclick={() => signIn(null).catch(() => (isStillIn = true))} title={shell.overview.login.role}>
          Sign out {shell.overview.login.name}
        </button>
        {#if isStillIn}<span class="critical" role="alert">
            You are still signed in: the server did not answer.
          </span>{/if}
      {/if}
      <span class={["age", { notice: lost || isStale }]}>
        {#if lost}No answer from the server.{/if}
        {#if age !== undefined}
          {isStale ? "Stale: data" : "Data"} {duration(age)} old
        {:else if shell.overview}
          No data yet
        {/if}
      </span>
    </div>
  </div>
</header>

<style>
  header {
    background: var(--card);
    border-bottom: 1px solid var(--rule);
  }
  .bar {
    max-width: 1240px;
    margin: 0 auto;
    padding: 8px 16px;
  }
  nav {
    gap: 2px;
  }
  strong {
    margin-right: 12px;
  }
  nav a {
    color: var(--ink);
    text-decoration: none;
    padding: 5px 9px;
    border-radius: 6px;
  }
  nav a[aria-current] {
    background: var(--chosen);
    font-weight: 600;
  }
  .simulated {
    margin: 0;
    padding: 3px 10px;
    text-align: center;
    font-size: 0.85rem;
    color: var(--warning);
    background: var(--warning-ground);
  }
  .age {
    font-size: 0.85rem;
    min-width: 6.5em;
    font-variant-numeric: tabular-nums;
  }
  .age:not(.notice) {
    color: var(--faint);
  }
  .skip:not(:focus) {
    position: absolute;
    top: -60px;
  }
  @media (max-width: 600px) {
    .bar {
      padding: 6px 10px;
    }
    strong {
      display: none;
    }
    nav {
      width: 100%;
      justify-content: space-between;
      gap: 0;
    }
    nav a {
      padding: 7px 3px;
      font-size: 0.82rem;
    }
    .controls {
      width: 100%;
    }
  }
</style>
