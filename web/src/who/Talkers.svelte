<!-- Who talked to an address or a prefix. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { portLabel } from "../lib/owners";
  import { place } from "../lib/place.svelte";
  import { count, volume } from "../lib/words";
  import Device from "../link/Device.svelte";
  import Badge from "../parts/Badge.svelte";
  import Lines from "../parts/Lines.svelte";
  import Owner from "../parts/Owner.svelte";
  import Pager, { pageOf } from "../parts/Pager.svelte";
  import Table from "../parts/Table.svelte";
  import { ports } from "./talk";

  const { who, talk }: { who: Api["WordedWho"]; talk: Api["Talk"] } = $props();
  const is = $derived([talk.device, talk.site && `in site ${talk.site}`].filter(Boolean).join(", "));
</script>

{#if talk.on_port}
  <Device device={talk.on_port} />
{:else if is}
  <p><span class="faint">Is</span> {is}</p>
{/if}

<section class="card">
  <h2>Who talked to it</h2>
  {#if talk.talkers.length}
    <Table label="Who talked to it" headings={["Who", "Host", "Port", ">From it", ">To it"]}>
      {#each pageOf(talk.talkers) as one, at (at)}
        {const [host] = $derived(one.hosts)}
        <tr>
          <td>
            {#if one.kind === "other"}others{:else}<Owner owner={one} />{/if}
            {#if one.served}<Badge state="only answered" />{/if}
          </td>
          <td class="whole">
            {#if one.host_count > 1}
              <span title={one.hosts.join(", ")}>{count(one.host_count, "host")}</span>
            {:else if host}
              <a href={place.to("hosts", host)}>{host}</a>
            {/if}
          </td>
          <td>{ports(one)}</td>
          <td class="number" data-bytes={one.rx_bytes}>{volume(one.rx_bytes)}</td>
          <td class="number" data-bytes={one.tx_bytes}>{volume(one.tx_bytes)}</td>
        </tr>
      {/each}
    </Table>
    <Pager total={talk.talkers.length} />
  {:else}
    <p>Nobody is known to have.</p>
  {/if}
  <Lines title="Checked" lines={who.checked} />
  <Lines title="Not seen" lines={who.blind} />
</section>

{#if talk.talkers.length}
  <div class="columns">
    <section class="card">
      <h2>Ports</h2>
      <Table label="Ports" headings={["Port", ">Volume"]}>
        {#each talk.ports as share, at (at)}
          <tr><td>{portLabel(share)}</td><td class="number">{volume(share.bytes)}</td></tr>
        {/each}
      </Table>
    </section>
    {#if who.matched.includes("prefix")}
      <section class="card">
        <h2>Its busiest addresses</h2>
        <Table label="Addresses" headings={["Peer", ">Volume"]}>
          {#each who.peers as { peer, bytes } (peer)}
            <tr><td>{peer}</td><td class="number">{volume(bytes)}</td></tr>
          {/each}
        </Table>
      </section>
    {/if}
  </div>
{/if}
