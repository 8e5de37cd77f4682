<!-- The books of one direction: load, claims, the gap's suspects, the squeezed and the members. -->
<script lang="ts">
  import type { Snippet } from "svelte";
  import type { Api } from "../lib/api";
  import type { By } from "../lib/owners";
  import { place } from "../lib/place.svelte";
  import { sampledText, spanOf } from "../lib/time";
  import { capital, count, number, percent, rate, someOf, volume } from "../lib/words";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";
  import Meter from "../parts/Meter.svelte";
  import Table from "../parts/Table.svelte";
  import Claims from "./Claims.svelte";
  import Flows from "./Flows.svelte";
  import Rerouted from "./Rerouted.svelte";
  import Squeezed from "./Squeezed.svelte";

  interface Props {
    direction: Api["Direction"];
    by?: By;
    paint?: (row: Api["ClaimRow"]) => string;
    /** Shown beside each suspect. */
    control?: Snippet<[Api["Suspect"]]>;
  }
  const { direction, by, paint, control }: Props = $props();
  const then = $derived({ range: sampledText(spanOf(direction)) });

  const facts = $derived.by(() => {
    const { utilisation, peak_utilisation, capacity_bps, dropped_frames, transit } = direction;
    return [
      utilisation !== null && `${percent(utilisation)} of ${rate(capacity_bps)}, peak ${percent(peak_utilisation)}`,
      dropped_frames !== null && (dropped_frames ? `${count(dropped_frames, "packet")} dropped` : "no drops"),
      transit?.lost_bytes && `${volume(transit.lost_bytes)} lost in transit`,
      direction.reason,
    ].filter(Boolean);
  });
  const holes = $derived([
    ...direction.unmeasured
      .slice(0, 5)
      .map((hole) => `${place.during(spanOf(hole))}: no usable counters, so that time is left out`),
    ...direction.unsampled
      .slice(0, 5)
      .map((hole) => `${place.during(spanOf(hole))}: the counter was not read, but the bytes are counted`),
  ]);
  /** Only where that is a small part of the span, whose own claims then say something else. */
  const whileFull = $derived.by(() => {
    const full = direction.while_full;
    if (!full || direction.condition !== "full" || full.seconds >= direction.seconds * 0.8) return undefined;
    const unclaimed_bytes = full.measured_bytes - full.claimed_bytes;
    return { ...direction, ...full, unclaimed_bytes, uncertainty_bytes: null };
  });

  function where({ side, confidence }: Api["Suspect"]): string {
    if (confidence === "strong") return side === "sending" ? "came in by" : "left by";
    return side === "sending" ? "may have come in by" : "may have left by";
  }
  const about = ({ name, role, has_agent, team, addresses }: Api["Suspect"]): string =>
    [
      name,
      someOf(addresses),
      role === "appliance" && role,
      has_agent ? "beyond what its agent claims" : "no agent",
      team && `team ${team}`,
    ]
      .filter(Boolean)
      .join(", ");
</script>

<p><Badge state={direction.condition} /> <span class="faint">{facts.join(" · ")}</span></p>
<Claims {direction} {by} {then} {paint} />

{#if whileFull}
  <h3>While it was full</h3>
  <Claims direction={whileFull} {by} {then} {paint} title="While it was full" />
{/if}

<Flows {direction} {then} />

{#if direction.suspects.length}
  <h3>The gap</h3>
  <ul class="bare">
    {#each direction.suspects as suspect (suspect.side + suspect.port)}
      <li class="row spread">
        <div>
          {volume(suspect.bytes)}
          {where(suspect)}
          <a href={place.to("links", suspect.port, then)}>{suspect.port}</a> ({about(suspect)})
          <div class="faint">{capital(suspect.confidence)}: {suspect.evidence}.</div>
        </div>
        {@render control?.(suspect)}
      </li>
    {/each}
  </ul>
{/if}
<Squeezed title="Squeezed" rows={direction.squeezed} {then} />
<Rerouted all={direction.rerouted} {then} />

{#if direction.members.length}
  <h3>Members</h3>
  <Table label="Members" headings={["Link", "Ports", "State", ">Load", ">Volume", ">Dropped"]}>
    {#each direction.members as member (member.link)}
      <tr>
        <td>{member.link}</td>
        <td>{member.from} → {member.to}</td>
        <td><Badge state={member.idle && member.condition === "ok" ? "idle" : member.condition} /></td>
        <td class="number"><Meter share={member.utilisation} /></td>
        <td class="number">{volume(member.measured_bytes)}</td>
        <td class="number">{number(member.dropped_frames)}</td>
      </tr>
    {/each}
  </Table>
{/if}
<Lines title="Not seen" lines={[...holes, ...direction.not_seen]} />

<style>
  li {
    padding: 3px 0;
  }
</style>
