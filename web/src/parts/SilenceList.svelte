<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { seconds, spanOf } from "../lib/time";
  import { rate } from "../lib/words";
  import Badge from "./Badge.svelte";

  const { silences, changed }: { silences: Api["Silence"][]; changed: () => void } = $props();
  let failure = $state("");

  const standing = ({ start, end }: Api["Silence"]): string =>
    seconds(end) <= shell.now + 1 ? "ended" : seconds(start) > shell.now + 1 ? "scheduled" : "in force";

  function end(id: string): void {
    answer(api.POST("/api/v1/silence/end", { body: { id } })).then(
      changed,
      (error: Error) => (failure = error.message),
    );
  }
</script>

<ul class="bare">
  {#each silences as silence (silence.id)}
    <li class="row spread">
      <div>
        <Badge state={standing(silence)} />
        {silence.id}
        {silence.ceiling_bps ? `accepts a gap of up to ${rate(silence.ceiling_bps)} on` : "silences"}
        <strong>{silence.scope}</strong>{silence.from ? ` from ${silence.from}` : ""}
        <div class="faint">
          {[place.during(spanOf(silence)), silence.by && `by ${silence.by}`, silence.reason]
            .filter(Boolean)
            .join(" · ")}
        </div>
      </div>
      {#if standing(silence) !== "ended"}<button onclick={() => end(silence.id)}>End {silence.id}</button>{/if}
    </li>
  {/each}
</ul>
{#if failure}<p class="critical" role="alert">It was not ended: {failure}</p>{/if}

<style>
  li {
    padding: 5px 0;
  }
</style>
