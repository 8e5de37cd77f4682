<!-- A row that is ended here keeps its place and its buttons, so that a second tap cannot end the next. -->
<script lang="ts">
  import { SvelteSet } from "svelte/reactivity";
  import { answer, api, type Api } from "../lib/api";
  import { Change } from "../lib/change.svelte";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { seconds, spanOf } from "../lib/time";
  import { rate } from "../lib/words";
  import Badge from "./Badge.svelte";

  type Silence = Api["Silence"];
  interface Props {
    silences: Silence[];
    /** Chooses the rows to show. */
    shown: (all: Silence[]) => Silence[];
    withEnded?: boolean;
    changed: () => void;
  }
  const { silences, shown, withEnded = false, changed }: Props = $props();
  const change = new Change();
  const endedHere = new SvelteSet<string>();

  const hasEnded = ({ end }: Silence): boolean => seconds(end) <= shell.now + 1;
  const standing = (silence: Silence): string =>
    hasEnded(silence) ? "ended" : seconds(silence.start) > shell.now + 1 ? "scheduled" : "in force";
  const when = (silence: Silence): string =>
    silence.start === silence.end
      ? `ended at ${place.stamp(silence.end)}, before its start`
      : place.during(spanOf(silence));
  const current = $derived(silences.filter((silence) => !hasEnded(silence) || endedHere.has(silence.id)));

  function end(all: Silence[]): void {
    void change.make(async () => {
      for (const { id } of all) {
        endedHere.add(id);
        await answer(api.POST("/api/v1/silence/end", { body: { id } }));
      }
    }, changed);
  }
</script>

<ul class="bare">
  {#each shown(withEnded ? silences : current) as silence (silence.id)}
    {const together = $derived(current.filter(({ made_at }) => made_at === silence.made_at))}
    <li class="row spread">
      <div>
        <Badge state={standing(silence)} />
        {silence.id}
        {silence.ceiling_bps ? `accepts a gap of up to ${rate(silence.ceiling_bps)} on` : "silences"}
        <strong>{silence.scope}</strong>{silence.from ? ` from ${silence.from}` : ""}
        <div class="faint">
          {[when(silence), silence.by && `by ${silence.by}`, silence.reason].filter(Boolean).join(" · ")}
        </div>
      </div>
      {#if shell.mayChange && current.includes(silence)}
        <div class="row">
          <button disabled={change.busy || hasEnded(silence)} onclick={() => end([silence])}>End {silence.id}</button>
          {#if together.length > 1 && together[0] === silence}
            <button disabled={change.busy || together.every(hasEnded)} onclick={() => end(together)}>
              End {together.length === 2 ? "both" : `all ${together.length}`} made with it
            </button>
          {/if}
        </div>
      {/if}
    </li>
  {/each}
</ul>
{#if change.failure}<p class="critical" role="alert">{change.failure}</p>{/if}

<style>
  li {
    padding: 5px 0;
  }
</style>
