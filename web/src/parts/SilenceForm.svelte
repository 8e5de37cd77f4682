<!-- Silences a scope or a whole finding, or with `gap` accepts that. -->
<script lang="ts">
  import { untrack } from "svelte";
  import { hasSeveral, inWords, scopesOf } from "../finding/scopes";
  import { answer, api, type Api } from "../lib/api";
  import { Change } from "../lib/change.svelte";
  import { place } from "../lib/place.svelte";
  import { instant, iso, lengthOf } from "../lib/time";
  import { someOf } from "../lib/words";

  interface Props {
    /** Without it, any scope can be typed. */
    finding?: Api["Finding"];
    /** The direction whose gap is to be accepted, and a ceiling to offer in Mb/s. */
    gap?: { link: string; from: string | null; megabits: number };
    changed: () => void;
  }
  const { finding, gap, changed }: Props = $props();
  /** No scope is written so. */
  const WHOLE = "the whole finding";
  const change = new Change();
  const scopes = $derived(finding ? [...(hasSeveral(finding) ? [WHOLE] : []), ...scopesOf(finding)] : []);
  /** Until one is chosen, the scope follows the finding as that grows. */
  let chosen = $state<string>();
  const scope = $derived(gap ? `link:${gap.link}` : (chosen ?? scopes[0] ?? ""));
  let form = $state(
    untrack(() => ({ length: gap ? "30d" : "2h", megabits: gap?.megabits ?? 0, start: "", reason: "" })),
  );
  let said = $state("");

  async function add(): Promise<Api["Silence"][]> {
    const start = instant(form.start, place.zone);
    const end = iso((start ?? place.now()) + (lengthOf(form.length) ?? 0));
    const terms = { end, reason: form.reason, by: "dashboard" };
    if (finding && scope === WHOLE) {
      return (await answer(api.POST("/api/v1/finding/silence", { body: { ...terms, id: finding.id } }))).silences;
    }
    const body = {
      ...terms,
      scope,
      start: start === undefined ? null : iso(start),
      ceiling_bps: gap && Math.round(form.megabits * 1e6),
      from: gap?.from,
    };
    return [await answer(api.POST("/api/v1/silences", { body }))];
  }

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    void change.make(async () => {
      said = "";
      const made = await add();
      const ids = someOf(made.map(({ id }) => id));
      const until = place.stamp(made[0]?.end ?? place.now());
      said = `${ids} ${made.length > 1 ? "hold" : "holds"} until ${until}. Findings are still recorded.`;
    }, changed);
  }
</script>

<form class="row" onsubmit={submit}>
  {#if gap}
    <label>
      Up to, in Mb/s <input class="short" type="number" min="0.01" step="any" required bind:value={form.megabits} />
    </label>
  {:else if finding}
    <label>
      Scope
      <select value={scope} onchange={(event) => (chosen = event.currentTarget.value)}>
        {#each scopes as one (one)}<option value={one}>{one === WHOLE ? `its ${inWords(finding)}` : one}</option>{/each}
      </select>
    </label>
  {:else}
    <label>
      Scope <input required size="26" placeholder="site, switch, host, link or all" bind:value={chosen} />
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
  <button disabled={change.busy}>{gap ? "Accept the gap" : "Silence"}</button>
</form>
<p role="status">{said}</p>
{#if change.failure}<p class="critical" role="alert">{change.failure}</p>{/if}

<style>
  .short {
    width: 7em;
  }
</style>
