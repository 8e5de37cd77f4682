<!-- The workloads that got less. They are the same however the claims are grouped, so each says where and whose it is. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { describe, hosts } from "../lib/owners";
  import { place, type Changes } from "../lib/place.svelte";
  import { percent, rate, UNKNOWN } from "../lib/words";
  import Owner from "../parts/Owner.svelte";
  import Table from "../parts/Table.svelte";

  const { title, rows, then }: { title: string; rows: Api["Squeezed"][]; then?: Changes } = $props();
  const shift = (both: { before: number; during: number } | null, words: (value: number) => string): string =>
    both ? `${words(both.before)} → ${words(both.during)}` : UNKNOWN;
</script>

{#if rows.length}
  <h3>{title}</h3>
  <Table label={title} headings={["Who", ">Rate, before and during", ">Round trip", ">Retransmits"]}>
    {#each rows as row, at (at)}
      <tr>
        <td>
          {#if describe(row) === "unknown"}unknown program{:else}<Owner owner={row} {then} />{/if}
          <div class="faint">
            {#if row.host}
              on <a href={place.to("hosts", row.host, then)}>{row.host}</a>
            {:else if row.host_count}
              on <span title={row.hosts.join(", ")}>{hosts(row)}</span>
            {/if}
            {row.team ? `· team ${row.team}` : ""}
          </div>
        </td>
        <td class="number">{shift(row.rate_shift_bps, rate)}</td>
        <td class="number">{shift(row.rtt_shift_ms, (ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`)}</td>
        <td class="number">{shift(row.retransmit_shift, percent)}</td>
      </tr>
    {/each}
  </Table>
{/if}

<style>
  td:first-child {
    min-width: 11em;
  }
</style>
