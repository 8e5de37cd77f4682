<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { listSpan } from "../lib/commands";
  import { place } from "../lib/place.svelte";
  import { shell } from "../lib/shell.svelte";
  import { asQuery, spanOf } from "../lib/time";
  import { command, count, type Sheet } from "../lib/words";
  import Answer from "../parts/Answer.svelte";
  import Filter from "../parts/Filter.svelte";
  import LinkTable from "../parts/LinkTable.svelte";
  import Pager, { firstPages, loadPage, PAGE, rowsShown } from "../parts/Pager.svelte";
  import Title from "../parts/Title.svelte";

  const SORTS = { Link: "name", State: "concern", Load: "load", Full: "full", Loss: "loss", Gap: "gap" } as const;
  const sort = $derived(Object.values(SORTS).find((known) => known === place.query.sort) ?? "concern");

  function load(
    time: Partial<Api["Span"]>,
    offset: number,
    limit: number,
    signal?: AbortSignal,
  ): Promise<Api["LinkList"]> {
    const { site, role, text, accepted } = place.query;
    const query = { ...time, site, role, text, accepted: Boolean(accepted), sort, offset, limit };
    return answer(api.GET("/api/v1/link-list", { params: { query }, signal }));
  }
  const links = new Asked((signal) => {
    const time = place.range ? asQuery(place.span("")) : {};
    return loadPage(
      (offset) => load(time, offset, PAGE, signal),
      (list) => list.matched,
    );
  }, place.isLive);

  function commandFor(list: Api["LinkList"]): string {
    const { site, role, text, accepted } = place.query;
    return command(
      "links",
      listSpan(list),
      site && `--site=${site}`,
      role && `--role=${role}`,
      text && `--name=${text}`,
      !accepted && "--hide-accepted",
      sort !== "concern" && `--sort=${sort}`,
      `--rows=${rowsShown(list.matched)}`,
    );
  }

  const FIELDS = [
    "from",
    "to",
    "condition",
    "verdict",
    "measured_bps",
    "capacity_bps",
    "load",
    "full_seconds",
    "loss",
    "gap_bps",
    "named_share",
  ] as const;
  const sheet = async (): Promise<Sheet> => [
    ["link", ...FIELDS],
    ...(await load(links.value?.asked ?? {}, 0, 1e6)).links.flatMap((link) =>
      link.ways.map((way) => [link.link, ...FIELDS.map((field) => way[field])]),
    ),
  ];
</script>

<Title
  title="Links"
  command={links.value && commandFor(links.value)}
  span={links.value && spanOf(links.value.asked)}
  sheet={links.value && sheet}
/>
<section class="card">
  <div class="row">
    <Filter label="Name or port" key="text" />
    <Filter label="Site" key="site" choices={shell.overview?.sites ?? []} />
    <Filter
      label="Role"
      key="role"
      choices={["wan", "fabric", "host", "agent", "appliance", "uplink", "mirror", "other"]}
    />
    <label>
      <input
        type="checkbox"
        checked={Boolean(place.query.accepted)}
        onchange={(event) =>
          place.change({ ...firstPages(), accepted: event.currentTarget.checked ? "yes" : undefined })}
      /> Show accepted gaps
    </label>
    {#if shell.overview?.sites.length}<a href={place.to("fabric", place.query.site)}>Draw the fabric</a>{/if}
  </div>
  <Answer asked={links} what="the links">
    {#snippet children(list)}
      <p class="faint">
        {count(list.matched, "link")}, each by its {sort === "name" || sort === "concern"
          ? "worse or busier"
          : "higher"} direction.
        {place.during(spanOf(list))}.
        {#if list.accepted}{count(list.accepted, "accepted gap")} hidden.{/if}
      </p>
      {#if list.only_wan}
        <p class="notice">
          Over this range only links between sites and uplinks are listed, from five-minute sums.
          {#if place.range}<a href={place.with({ range: undefined })}>Show all links as they are now</a>{/if}
        </p>
      {/if}
      {#if list.links.length}
        <LinkTable links={list.links} sorts={SORTS} sorted={sort} />
      {:else if list.total}
        <p>No link matches. <a href={place.to("links")}>Clear the filters</a></p>
      {:else}
        <p>
          No link is configured. Add a <code>[[link]]</code> with its two ends, or search for any port as SWITCH:PORT.
        </p>
      {/if}
      <Pager total={list.matched} />
    {/snippet}
  </Answer>
</section>
