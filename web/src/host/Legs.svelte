<!-- Each interface as its switch port, its driver and the agent's hooks counted it, and whose bytes they were. -->
<script lang="ts">
  import type { Api } from "../lib/api";
  import { place } from "../lib/place.svelte";
  import { volume } from "../lib/words";
  import Claims from "../link/Claims.svelte";
  import Badge from "../parts/Badge.svelte";
  import Table from "../parts/Table.svelte";

  const { host, legs }: { host: string; legs: Api["Explanation"][] } = $props();
  const PARTINGS: Record<string, string> = {
    switch_to_driver: "the switch and the driver",
    driver_to_ebpf: "the driver and eBPF",
  };
  const ways = $derived(
    legs.flatMap(({ link, directions }) =>
      directions.map((direction) => {
        const sends = direction.from.startsWith(`${host}:`);
        const [own, far] = sends ? [direction.from, direction.to] : [direction.to, direction.from];
        return { link, direction, far, name: `${own.slice(host.length + 1)} ${sends ? "sent" : "received"}` };
      }),
    ),
  );
</script>

<Table
  label="Each interface, as counted in three places"
  headings={["Interface", "Cabled to", ">Switch port", ">NIC driver", ">eBPF", "Books"]}
>
  {#each ways as { link, direction, far, name } (name)}
    {const { steps, verdict, reason } = $derived(direction)}
    <tr>
      <td class="whole"><a href={place.to("links", link)}>{name}</a></td>
      <td class="whole">{far === "network" ? "no known port" : far}</td>
      <td class="number">
        {volume(steps ? steps.switch_bytes : direction.measured_at === far ? direction.measured_bytes : null)}
      </td>
      <td class="number">{volume(steps?.driver_bytes)}</td>
      <td class="number">{volume(direction.claimed_bytes)}</td>
      <td>
        <Badge state={verdict} />
        {#if verdict !== "balanced"}<span class="faint">
            {steps?.differs_at ? `they part between ${PARTINGS[steps.differs_at] ?? "two of them"}` : reason}
          </span>{/if}
      </td>
    </tr>
  {/each}
</Table>
{#each ways.filter(({ direction }) => direction.claims.length) as { direction, name } (name)}
  <h3>Owners: {name}</h3>
  <Claims {direction} then={{}} />
{/each}
