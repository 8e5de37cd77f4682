<!-- The switches that export flows, with what is wrong and the fix. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { ago } from "../lib/shell.svelte";
  import { capital, number, UNKNOWN } from "../lib/words";
  import Badge from "./Badge.svelte";
  import Pager, { pageOf } from "./Pager.svelte";
  import Table from "./Table.svelte";

  const { flows }: { flows: Api["FlowStatus"] } = $props();
</script>

<section class="card">
  <h2>Flow exporters: {number(flows.exporters.length)}</h2>
  {#each flows.problems as problem (problem)}<p><Badge state="warning" /> {capital(problem)}.</p>{/each}
  {#if flows.exporters.length}
    <Table
      label="Flow exporters"
      headings={["Switch", "Format", ">Last seen", ">Sampling", ">Records", ">Lost", ">Damaged", ">Refused"]}
    >
      {#each pageOf(flows.exporters, "exporters") as one (one.name)}
        <tr>
          <td>
            {one.name}
            {#each one.problems as problem (problem)}<div><Badge state="warning" /> {problem}</div>{/each}
          </td>
          <td>{one.format ?? UNKNOWN}</td>
          <td class="number">{ago(one.last_heard)}</td>
          <td class="number">{one.sampling === null ? "not given" : `1 in ${number(one.sampling)}`}</td>
          <td class="number">{number(one.records)}</td>
          <td class="number">{number(one.lost_datagrams + one.lost_records)}</td>
          <td class="number">{number(one.damaged)}</td>
          <td class="number">{number(one.refused_templates + one.refused_records + one.without_template)}</td>
        </tr>
      {/each}
    </Table>
    <Pager total={flows.exporters.length} key="exporters" />
  {/if}
</section>
