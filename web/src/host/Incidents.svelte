<!-- A host's incidents that are on record, each leading to its own diagnosis. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { seconds, spanOf, spanText } from "../lib/time";
  import { duration } from "../lib/words";
  import Table from "../parts/Table.svelte";
  import Cause from "./Cause.svelte";

  const { label, incidents }: { label: string; incidents: Api["Incident"][] } = $props();
</script>

<Table {label} headings={["Began", ">Lasted", "Cause", "Why", "Image then"]}>
  {#each incidents as incident, at (at)}
    <tr>
      <td class="whole">
        <a href={place.with({ range: spanText(spanOf(incident.diagnose)), page: undefined })}>
          {place.stamp(incident.start)}
        </a>
      </td>
      <td class="number">{duration(seconds(incident.end) - seconds(incident.start))}</td>
      <td>
        <div class="row">
          {#each incident.chain as cause (cause)}
            <Cause {cause} warning={incident.warning} minor={incident.minor} />
          {/each}
        </div>
      </td>
      <td class="why">{incident.summary}</td>
      <td class="whole">{incident.facts.image ?? ""}</td>
    </tr>
  {/each}
</Table>

<style>
  .why {
    min-width: 18em;
  }
</style>
