<!-- What is on a port, whose it is, and the findings in which it is a suspect. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { whoPage } from "../lib/owners";
  import { place } from "../lib/place.svelte";
  import Badge from "../parts/Badge.svelte";

  const { device }: { device: Api["Device"] } = $props();
  const ADDRESSES = 8;
  const ROLES: Partial<Record<Api["PortRole"], string>> = {
    appliance: "an appliance",
    uplink: "another switch",
    mirror: "a receiver of mirrored traffic",
  };
  const sort = $derived((device.role && ROLES[device.role]) ?? (device.has_agent ? "a host" : "a device"));
  const addresses = $derived(device.addresses ?? []);
</script>

<section class="card">
  <h2>{device.name ?? "What is on the port"}</h2>
  <dl>
    <dt>Is</dt>
    <dd>
      {#if device.has_agent && device.name}
        <a href={place.to("hosts", device.name)}>{sort} with an agent</a>
      {:else}
        {sort} with no agent
      {/if}
    </dd>
    <dt>Port</dt>
    <dd><a href={place.to("links", device.port)}>{device.port}</a></dd>
    <dt>Team</dt>
    <dd>
      {#if device.team}{device.team}{:else}not known; give its <code>[[port]]</code> a <code>team</code>{/if}
    </dd>
    {#if addresses.length}
      <dt>Who talked to</dt>
      <dd class="row">
        {#each addresses.slice(0, ADDRESSES) as address (address)}
          <a href={whoPage(`address:${address}`)}>{address}</a>
        {/each}
        {#if addresses.length > ADDRESSES}and others{/if}
      </dd>
    {/if}
    <dt>Suspect in</dt>
    <dd>
      {#each device.suspect_in as { finding, is_live, summary, confidence } (finding)}
        <div>
          <a href={place.to("findings", finding)}>{finding}</a>
          <Badge state={is_live ? "warning" : "closed"} label="{is_live ? 'open' : 'closed'}, {confidence} suspect" />
          {summary}
        </div>
      {:else}
        no finding of this time
      {/each}
    </dd>
  </dl>
</section>
