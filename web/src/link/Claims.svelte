<!-- One direction's claims, which add up to what was measured. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { hosts, label, program, type By } from "../lib/owners";
  import { place, type Changes } from "../lib/place.svelte";
  import { count, percent, rate, share, volume } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import Owner from "../parts/Owner.svelte";
  import Table from "../parts/Table.svelte";

  interface Props {
    direction: Api["Direction"];
    by?: By;
    title?: string;
    then: Changes;
    paint?: (row: Api["ClaimRow"]) => string;
  }
  const { direction, by, title = "Who used it", then, paint }: Props = $props();
  const whole = $derived(Math.max(direction.measured_bytes ?? 0, direction.claimed_bytes ?? 0));
  const hasUsual = $derived(direction.baseline !== null);

  function peers({ peers: [first], peer_count, bytes }: Api["ClaimRow"]): string {
    if (!first) return "";
    return first.bytes >= bytes * 0.99 || peer_count < 2 ? first.peer : `${first.peer} +${peer_count - 1}`;
  }
</script>

{#snippet figures(bytes: number | null, usual?: number | null)}
  <td class="number">{percent(share(bytes, whole))}</td>
  <td class="number">{rate(share(bytes && bytes * 8, direction.seconds))}</td>
  {#if hasUsual}<td class="number faint">{usual === undefined ? "" : rate(usual)}</td>{/if}
  <td class="number" data-bytes={bytes}>{volume(bytes)}</td>
{/snippet}

{#snippet host(row: Api["ClaimRow"])}
  {#if row.host}<a href={place.to("hosts", row.host, then)}>{row.host}</a>{:else}<span title={row.hosts.join(", ")}>
      {hosts(row)}
    </span>{/if}
{/snippet}

<Table
  label={title}
  headings={[
    by === "port" ? "Port" : "Who",
    ">Share",
    ">Rate",
    ...(hasUsual ? [direction.baseline === "just_before" ? ">Just before" : ">Usual"] : []),
    ">Volume",
    "Data flows",
  ]}
>
  {#each direction.claims as row, at (at)}
    <tr>
      <td class="who">
        {#if paint}<i style:background="var(--{paint(row)})"></i>{/if}
        {#if row.kind === "other"}
          {by === "port" ? "other ports" : count(row.owners, "other")}
        {:else if by === "port"}
          <strong>{label(row, by)}</strong>
          {#if row.user ?? row.program}<Owner owner={row} {then} />{/if}
        {:else if by === "host" && row.host_count}
          {@render host(row)}
        {:else if by === "host"}
          {program(row) || "host not known"}
        {:else if by === "team" || (by && !row.user && !row.program)}
          {label(row, by)}
        {:else}
          <Owner owner={row} {then} />
        {/if}
        {#if row.new}<Badge state="new" />{/if}
        {#if row.self_reported}<Badge state="self-reported" />{/if}
        {#if row.served}<Badge state="only answered" />{/if}
      </td>
      {@render figures(row.bytes, row.usual_bps)}
      <td class="whole">
        {#if row.received && peers(row)}{peers(row)} →{/if}
        {@render host(row)}
        {#if !row.received && peers(row)}→ {peers(row)}{/if}
      </td>
    </tr>
  {/each}
  {#snippet foot()}
    <tr><th>Claimed</th>{@render figures(direction.claimed_bytes)}<td></td></tr>
    <tr class={{ critical: direction.verdict === "gap" }}>
      <th>Unclaimed <Badge state={direction.verdict} /></th>
      {@render figures(direction.unclaimed_bytes)}
      <td class="whole">{direction.uncertainty_bytes === null ? "" : `± ${volume(direction.uncertainty_bytes)}`}</td>
    </tr>
    <tr>
      <th>Measured</th>
      {@render figures(direction.measured_bytes, direction.usual_bps)}
      <td class="faint whole">{direction.measured_at ? `at ${direction.measured_at}` : ""}</td>
    </tr>
  {/snippet}
</Table>

<style>
  i {
    display: inline-block;
    width: 11px;
    height: 11px;
    margin-right: 3px;
    border-radius: 2px;
  }
  .who {
    min-width: 11em;
  }
</style>
