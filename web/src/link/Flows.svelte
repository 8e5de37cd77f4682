<!-- What flow samples say of one direction: what no agent claims, who was on a full member, and whose packets were dropped. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { capital, count, number, percent, share } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";
  import Table from "../parts/Table.svelte";
  import { amount, ends, named, onMember } from "./flows";

  const { direction, then }: { direction: Api["Direction"]; then: Record<string, string> } = $props();
  const check = $derived(direction.flow_check);
  const title = $derived(direction.claimed_bytes ? "Unclaimed flows" : "Top talkers");
  const differs = $derived(check?.state === "differs" || check?.state === "no_rate");
  const lacksSamples = $derived(
    check?.state === "too_few" && (direction.verdict === "gap" || !direction.claimed_bytes),
  );
</script>

{#snippet address(own: string, name: string | null)}
  <td><a href={place.to("who", own, then)}>{named(own, name)}</a></td>
{/snippet}

{#if check && (direction.unclaimed_flows.length || differs || lacksSamples)}
  <h3>{title}</h3>
  {#if direction.unclaimed_flows.length}
    <Table label={title} headings={["From", "To", "Service", ">Volume, 95 times in 100", ">Share"]}>
      {#each direction.unclaimed_flows as flow (ends(flow))}
        <tr>
          {@render address(flow.source, flow.source_name)}
          {@render address(flow.destination, flow.destination_name)}
          <td>{flow.service}</td>
          <td class="number" data-bytes={flow.bytes}>{amount(flow)}</td>
          <td class="number">{percent(share(flow.bytes, direction.measured_bytes))}</td>
        </tr>
      {/each}
    </Table>
  {/if}
  <p class={{ faint: !differs }}>
    {#if differs}<Badge state="warning" /> Nobody is named.{/if}
    {capital(check.reason)}.
  </p>
{/if}

{#each direction.members as member (member.link)}
  <Lines
    title="On {member.from} while it was full"
    lines={member.while_full.map((one) => `${amount(one)}: ${onMember(one)}`)}
  />
{/each}

{#if direction.discards.length}
  <h3>Drops that the switch reported</h3>
  <Table label="Drops that the switch reported" headings={["Port", "Reason", ">Packets", "Whose"]}>
    {#each direction.discards as { port, reason, packets, victims } (port + reason)}
      <tr>
        <td>{port}</td>
        <td>{reason}</td>
        <td class="number">{number(packets)}</td>
        <td>
          {#each victims as victim, at (at)}<div>{ends(victim)}: {count(victim.packets, "packet")}</div>{/each}
        </td>
      </tr>
    {/each}
  </Table>
{/if}
