<script lang="ts">
  import { place } from "../lib/place.svelte";
  import { plain } from "../lib/words";
</script>

{#if place.mistake}
  {const { key, text } = $derived(place.mistake)}
  <h1>The {key} in this address cannot be read</h1>
  <p>
    <code>{plain(place.query[key] ?? "").slice(0, 200)}</code> is not a {key === "zone" ? "zone" : "span of time"}. {text}
  </p>
  <p><a class="button" href={place.with({ [key]: undefined })}>Show this page without it</a></p>
{:else}
  <h1>There is no such page</h1>
  <p>Search above for a link, host, user or job, or start from <a href={place.to("")}>what is happening now</a>.</p>
  <p class="faint">Addresses are like /links/NAME, /hosts/NAME, /who/NAME, /findings/F-12 and /reports/2026-12-15.</p>
{/if}
