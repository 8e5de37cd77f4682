<!-- Silences a scope, or with `from` accepts a gap. -->
<script lang="ts">
  import { untrack } from "svelte";
  import { answer, api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { instant, iso, lengthOf } from "../lib/time";

  interface Props {
    /** Without these, any scope can be typed. */
    scopes?: string[];
    /** The direction whose gap is to be accepted, and a ceiling to offer in Mb/s. */
    gap?: { from: string | null; megabits: number };
    changed: () => void;
  }
  const { scopes, gap, changed }: Props = $props();
  let form = $state(
    untrack(() => ({
      scope: scopes?.[0] ?? "",
      length: gap ? "30d" : "2h",
      megabits: gap?.megabits ?? 0,
      start: "",
      reason: "",
    })),
  );
  let said = $state("");

  async function submit(event: SubmitEvent): Promise<void> {
    event.preventDefault();
    const start = instant(form.start, place.zone);
    const body = {
      scope: form.scope,
      start: start === undefined ? null : iso(start),
      end: iso((start ?? place.now()) + (lengthOf(form.length) ?? 0)),
      ceiling_bps: gap && Math.round(form.megabits * 1e6),
      from: gap?.from,
      reason: form.reason,
      by: "dashboard",
    };
    try {
      const made = await answer(api.POST("/api/v1/silences", { body }));
      said = `${made.id} holds until ${place.stamp(made.end)}. Findings are still recorded.`;
      changed();
    } catch (error) {
      said = `Nothing was changed: ${error instanceof Error ? error.message : String(error)}`;
    }
  }
</script>

<form class="row" onsubmit={submit}>
  {#if gap}
    <label>
      Up to, in Mb/s <input class="short" type="number" min="0.01" step="any" required bind:value={form.megabits} />
    </label>
  {:else if scopes}
    <label>
      Scope
      <select bind:value={form.scope}>
        {#each scopes as scope (scope)}<option>{scope}</option>{/each}
      </select>
    </label>
  {:else}
    <label>
      Scope <input required size="26" placeholder="site, switch, host, link or all" bind:value={form.scope} />
    </label>
    <label>Start, if not now <input type="datetime-local" bind:value={form.start} /></label>
  {/if}
  <label>
    For
    <select bind:value={form.length}>
      {#each gap ? ["1d", "7d", "30d", "90d", "365d"] : ["30m", "2h", "8h", "1d", "7d"] as length (length)}<option>
          {length}
        </option>{/each}
    </select>
  </label>
  <label>Reason <input maxlength="500" bind:value={form.reason} /></label>
  <button>{gap ? "Accept the gap" : "Silence"}</button>
</form>
<p role="status">{said}</p>

<style>
  .short {
    width: 7em;
  }
</style>
