// episodes.js: two episodes of one group side by side, marked where they part. In a fork, the
// second is a twin of the first.

// The turns around the parting that are not folded away.
const OPEN_BEFORE = 3;
const OPEN_AFTER = 6;

// An environment need not state success. A forfeit is an error that the agent's own action caused.
function outcome(episode) {
  if (episode.error !== undefined) return episode.forfeit ? "forfeit" : "error";
  if (episode.success === undefined) return `reward ${number(episode.reward)}`;
  return episode.success ? "won" : "lost";
}

const BADGES = { won: ".good", lost: ".bad", error: ".bad", forfeit: ".bad" };
const hasTwoArms = (pair) => pair.episodes[0].arm !== pair.episodes[1].arm;
const isFork = (pair) => pair.episodes[1].fork !== undefined;
const episodeName = (episode) => `${episode.fork ? "Twin" : "Rollout"} ${episode.rollout}`;
// Than all the rollouts through the state that it was forked from.
const verdict = (fork) => (fork.won ? "did better" : "did no better");

function shownSkills(run, pair, ids) {
  const describe = (id) => {
    if (!Object.hasOwn(pair.shown, id)) return html("li", id, aside("is in no bank that was read"));
    const entry = pair.shown[id];
    const worth = `${run.bank?.tips ? "score" : "utility now"} ${number(entry.value)}`;
    return html("li", advice(entry), aside(`(${id}, ${entry.dropped ? "since dropped" : worth})`));
  };
  return ids.length > 0 && html("ul.shown", ids.map(describe));
}

function episodeHead(run, pair, episode) {
  const result = outcome(episode);
  const { fork } = episode;
  const arm = hasTwoArms(pair) && (episode.arm === "skill" ? "Skill arm" : "Baseline");
  return html("div.episode-head",
    html("b", arm || episodeName(episode)), " ",
    html(`span.badge${BADGES[result] ?? ""}`, result),
    fork && episode === pair.episodes[1] &&
      [" ", html(fork.won ? "span.badge.good" : "span.badge", verdict(fork))],
    note(arm && `Rollout ${episode.rollout}: `,
      `${counted(episode.length, "turn")}, reward ${number(episode.reward)}.`,
      arm && episode.success !== undefined &&
        ` Its arm won ${episode.halfWon} of ${episode.halfPlayed} in this group.`,
      fork && ` Forked from rollout ${fork.parent} at turn ${fork.turn + 1}.`),
    fork?.options !== undefined && html("p.note.options", `It had to choose from: ${fork.options}`),
    episode.error !== undefined && html("p.fault", episode.error),
    shownSkills(run, pair, episode.skills));
}

function turnCell(run, pair, turn) {
  return html("div.turn", turn && [
    html("div.observation", turn.observation),
    shownSkills(run, pair, turn.skills),
    html("div.action", turn.action || aside("no action"),
      !turn.valid && html("span.badge.bad", "invalid"),
      turn.reward ? html("span.badge", `reward ${number(turn.reward)}`) : false),
    turn.response.trim() !== turn.action && folded("Response", html("pre", turn.response)),
    turn.prompt !== undefined && folded("Prompt", html("pre", turn.prompt)),
  ]);
}

function endRow(episodes) {
  const ends = episodes.map((episode) => episode.last_observation);
  return ends.some(Boolean) && html("div.row.end", html("span.note", "end"),
    ends.map((text) => html("div.turn", text ? html("div.observation", text) : false)));
}

function partingMark({ parting, episodes }) {
  const [a, b] = episodes.map((episode) => episode.turns[parting]);
  const how = episodes.some((episode) => episode.length === parting) ? "one has ended"
    : !a ? "beyond the turns shown"
    : a.observation !== b.observation ? "the observations differ" : "the actions differ";
  return html("div.parting", `They part at turn ${parting + 1}: ${how}`);
}

function pairView(run, pair) {
  const { episodes, parting } = pair;
  const nShown = most(episodes.map((episode) => episode.turns.length));
  const nLeftOut = most(episodes.map((episode) => episode.length)) - nShown;
  const rows = Array.from({ length: nShown }, (_, t) =>
    html(t === parting ? "div.row.parts" : "div.row", html("span.note", String(t + 1)),
      episodes.map((episode) => turnCell(run, pair, episode.turns[t]))));
  const later = rows.splice(parting + 1 + OPEN_AFTER);
  if (parting >= 0) rows.splice(parting, 0, partingMark(pair));
  const nOpenBefore = isFork(pair) ? 0 : OPEN_BEFORE;
  const earlier = rows.splice(0, Math.max(0, Math.min(parting, nShown) - nOpenBefore));
  return html("div.pair",
    html("p.task", html("b", pair.task), aside(pair.taskId)),
    html("div.row", html("span"), episodes.map((episode) => episodeHead(run, pair, episode))),
    earlier.length > 0 && folded(`${counted(earlier.length, "earlier turn")} in common`, earlier),
    rows,
    later.length > 0 && folded(counted(later.length, "later turn"), later),
    nLeftOut > 0 && note(`The report leaves out the last ${counted(nLeftOut, "turn")}.`),
    endRow(episodes),
    parting < 0 && nShown > 0 && note("They never part: observations and actions are the same."));
}

function describePair(pair) {
  const side = (episode) => `${hasTwoArms(pair) ? `${episode.arm} ` : ""}${outcome(episode)}`;
  const [first, second] = pair.episodes.map(side);
  const { fork } = pair.episodes[1];
  const sides = fork
    ? `parent ${first}, twin ${second} and ${verdict(fork)}` : `${first}, ${second}`;
  return `step ${pair.step}, group ${pair.group}: ${sides}`;
}

function runPairs(run) {
  const first = run.pairs.reduce((a, b) =>
    (b.interest > a.interest || (b.interest === a.interest && b.step > a.step) ? b : a));
  return chooser("Pair", run.pairs, describePair, (pair) => pairView(run, pair), first);
}

function episodesSection(runs) {
  const withPairs = runs.filter((run) => run.pairs.length);
  const first = withPairs.find((run) => run.pairs.some((pair) => hasTwoArms(pair) || isFork(pair)))
    ?? withPairs.find(hasMemory);
  return withPairs.length > 0 && [
    note("Pairs with different outcomes are preferred, whichever wins, so these are not a sample.",
      withPairs.some((run) => run.pairs.some(isFork)) &&
        " Of forks, those come first whose twin did better than every rollout through its state."),
    chooser("Run", withPairs, (run) => run.name, runPairs, first),
  ];
}
