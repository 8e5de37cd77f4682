<script lang="ts">
  import { answer, api, type Api } from "../lib/api";
  import { Asked } from "../lib/asked.svelte";
  import { whoPage } from "../lib/owners";
  import { place } from "../lib/place.svelte";
  import { seconds, spanText } from "../lib/time";

  let text = $state("");
  let open = $state(false);
  let steered = $state<number>();
  let input = $state<HTMLInputElement>();

  const found = new Asked((signal) =>
    text.trim() ? answer(api.GET("/api/v1/search", { params: { query: { text } }, signal })) : undefined,
  );
  const matches = $derived(found.value?.hits ?? []);
  const hits = $derived(matches.length ? matches : (found.value?.near ?? []));
  /** A name that is only like the text is another thing's, so Enter goes there only once it has been chosen. */
  const chosen = $derived(steered ?? (matches.length ? 0 : -1));
  const shown = $derived(open && Boolean(text.trim()));
  /** Enter was pressed before the answer came. */
  let eager = $state(false);

  function page({ kind, name, last_seen }: Api["Hit"]): string {
    if (kind === "link" || kind === "port") return place.to("links", name);
    if (kind === "switch") return place.to("links", undefined, { text: `${name}:` });
    if (kind === "site") return place.to("links", undefined, { site: name });
    if (kind === "team") return place.to("usage", undefined, { by: "team" });
    if (kind === "finding") return place.to("findings", name);
    // What has ended is shown in its last hour, unless the reader has chosen a time.
    const end = last_seen ? seconds(last_seen) : place.now();
    const then = !place.range && end < place.now() - 600 ? { range: spanText({ start: end - 3600, end }) } : {};
    return kind === "host" ? place.to("hosts", name, then) : whoPage(`${kind}:${name}`, then);
  }

  function go(hit: Api["Hit"] | undefined): void {
    if (!hit) return;
    place.go(page(hit));
    [text, open, steered] = ["", false, undefined];
  }

  $effect(() => {
    if (eager && !found.loading) {
      eager = false;
      go(hits[chosen]);
    }
  });

  function steer(event: KeyboardEvent): void {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) steered = ((chosen < 0 && step < 0 ? 0 : chosen) + step + hits.length) % Math.max(hits.length, 1);
    else if (event.key === "Enter") eager = true;
    else if (event.key === "Escape") open = false;
    else return;
    event.preventDefault();
  }

  function summon(event: KeyboardEvent): void {
    if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
      event.preventDefault();
      input?.focus();
    }
  }
</script>

<svelte:window onkeydown={summon} />

<div role="search">
  <input
    bind:this={input}
    bind:value={text}
    role="combobox"
    aria-label="Search for a link, port, host, address, prefix, user, team, job or pod"
    aria-expanded={shown && hits.length > 0}
    aria-controls="hits"
    aria-activedescendant={shown && hits[chosen] ? `hit-${chosen}` : undefined}
    placeholder="Link, host, address, user, job…  /"
    autocomplete="off"
    spellcheck="false"
    maxlength="500"
    oninput={() => ([open, steered] = [true, undefined])}
    onfocus={() => (open = true)}
    onblur={() => (open = false)}
    onkeydown={steer}
  />
  <div class="card" hidden={!shown}>
    {#if !matches.length}
      <p class="faint" role="status">
        {found.error?.message ??
          (found.loading
            ? "Searching…"
            : `Nothing has that name. ${hits.length ? "These are like it:" : "Try its first few letters."}`)}
      </p>
    {/if}
    <ul class="bare" id="hits" role="listbox" aria-label="Matches" hidden={!hits.length}>
      {#each hits as hit, at (at)}
        <li id="hit-{at}" role="option" aria-selected={at === chosen} onpointerdown={() => go(hit)}>
          {hit.name} <span class="faint">{hit.kind}{hit.detail ? `, ${hit.detail}` : ""}</span>
        </li>
      {/each}
    </ul>
  </div>
</div>

<style>
  [role="search"] {
    position: relative;
    width: 250px;
  }
  input {
    width: 100%;
  }
  .card {
    position: absolute;
    z-index: 20;
    width: 340px;
    margin: 4px 0;
    padding: 2px 6px;
    box-shadow: 0 6px 24px #0004;
  }
  li {
    padding: 5px 8px;
    border-radius: 6px;
    cursor: pointer;
  }
  li[aria-selected="true"],
  li:hover {
    background: var(--chosen);
  }
  @media (max-width: 600px) {
    [role="search"] {
      width: 100%;
    }
  }
</style>
