"""The Lua scripts. Each runs on one partition's keys, the first of which is its `meta` hash.

`meta` holds the `format`, the `ledger` topic's id, an `epoch` that each rebuild raises, the `cursor` (the next offset
to apply), `ready`, the `run` of Redis that last held it whole, and when it was last `touched`.

A run is one process's time in one role. The process's id alone would miss a primary that was demoted, or that came
back by a second failover with older tables. Each promotion gives a new replication id.
"""

_PRELUDE = """
local function run_id()
  local server, replication = redis.pcall('INFO', 'server'), redis.pcall('INFO', 'replication')
  local function field(info, pattern) return type(info) == 'string' and string.match(info, pattern) or '' end
  return field(server, 'run_id:(%x+)') .. field(replication, 'role:(%a+)') .. field(replication, 'master_replid:(%x+)')
end
local function state()
  local meta = redis.call('HMGET', KEYS[1], 'format', 'ledger', 'epoch', 'cursor', 'ready', 'run', 'touched')
  local same_run = meta[6] == run_id() and 1 or 0
  local idle = tonumber(redis.call('TIME')[1]) - tonumber(meta[7] or 0)
  return {meta[1] or '0', meta[2] or '', meta[3] or '0', meta[4] or '0', meta[5] or '0', same_run, idle}
end
local function is_at(epoch, cursor)
  local meta = redis.call('HMGET', KEYS[1], 'epoch', 'cursor')
  return (meta[1] or '0') == epoch and (meta[2] or '0') == cursor
end
-- Commands follow as: name, index of the key, number of arguments, arguments.
local function perform(at)
  local replies = {}
  while at <= #ARGV do
    local last = at + 2 + tonumber(ARGV[at + 2])
    replies[#replies + 1] = redis.call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
    at = last + 1
  end
  return replies
end
"""

# A reader's manifest is a checkpoint, and a hash that has the edits since then by number and the latest one's `id`.
_MANIFEST = """
local function has_manifest(checkpoint, edits, id)
  return id ~= '' and redis.call('HGET', edits, 'id') == id and redis.call('TYPE', checkpoint).ok == 'string'
end
local function read_manifest(checkpoint, edits)
  local lines = {redis.call('GET', checkpoint)}
  if not lines[1] then return false end
  for at = 1, redis.call('HLEN', edits) - 1 do lines[at + 1] = redis.call('HGET', edits, at) or '' end
  return table.concat(lines, '\\n')
end
"""

# The partition's state, and the commands' replies as of that state.
READ = _PRELUDE + "return {state(), perform(1)}"

# ARGV: the expected epoch and cursor; the new epoch, cursor and ready flag; 1 to vouch for this process; commands.
# Lua does not roll back, so the partition is marked as not ready until the last command is through.
WRITE = (
    _PRELUDE
    + """
if not is_at(ARGV[1], ARGV[2]) then return 0 end
redis.call('HSET', KEYS[1], 'ready', '0', 'touched', '0')
perform(7)
if ARGV[6] == '1' then redis.call('HSET', KEYS[1], 'run', run_id()) end
redis.call('HSET', KEYS[1], 'epoch', ARGV[3], 'cursor', ARGV[4], 'ready', ARGV[5], 'touched', redis.call('TIME')[1])
return 1
"""
)

# KEYS: meta, positions, the space's change log, rows, receipts and first answers; the partition's grants;
# the checkpoint and the edits of the request's reader, if it has one.
# ARGV: the space; the epoch and position that the caller holds; the log's capacity; the most rows to give in one step;
# the request's event id; the id of the manifest that the caller holds; the request's receipts.
# Gives: the state, the position, the receipts, the first answer, `changes`, `all` or `scan`, ids with rows, the
# space's grant, and the manifest, or 1 if it is the one that the caller holds.
LOOK = (
    _PRELUDE
    + _MANIFEST
    + """
local now = state()
local position = tonumber(redis.call('ZSCORE', KEYS[2], ARGV[1]) or 0)
local receipts = {}
for at = 8, #ARGV do receipts[at - 7] = redis.call('HGET', KEYS[5], ARGV[at]) end
local first = redis.call('HGET', KEYS[6], ARGV[6])
local held, mode, rows = tonumber(ARGV[3]), 'scan', {}
local follows = now[3] == ARGV[2] and held <= position
if follows and held < position and redis.call('ZCARD', KEYS[3]) >= tonumber(ARGV[4]) then
  follows = tonumber(redis.call('ZRANGE', KEYS[3], 0, 0, 'WITHSCORES')[2]) <= held
end
if follows then
  mode = 'changes'
  if held < position then
    for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[3], '(' .. ARGV[3], '+inf')) do
      rows[#rows + 1] = id
      rows[#rows + 1] = redis.call('HGET', KEYS[4], id)
    end
  end
elseif redis.call('HLEN', KEYS[4]) <= tonumber(ARGV[5]) then
  mode, rows = 'all', redis.call('HGETALL', KEYS[4])
end
local manifest = #KEYS > 7 and (has_manifest(KEYS[8], KEYS[9], ARGV[7]) and 1 or read_manifest(KEYS[8], KEYS[9]))
return {now, position, receipts, first, mode, rows, redis.call('HGET', KEYS[7], ARGV[1]), manifest}
"""
)

# KEYS: meta, erasures, the space's first answers and their order, the reader's checkpoint, latest request and edits.
# ARGV: the space, the bundle's position, the request's event id, the answer, how many to keep, for how many seconds,
# the new manifest, if any, with its seconds; the request's partition, offset and timestamp; the id of the
# manifest that the new one edits, if any; and its own id.
# The answer and the manifest are stored in one step, so a worker's death cannot part them.
# A request that its caller gave up on may be answered after the retry, and must not set the manifest back. Offsets
# start again in a new topic and producers' clocks differ, so it counts as overtaken only if both say so.
# Gives the first answer, if this is not it, or 0 without storing anything if the edit's base is not the stored one.
REMEMBER = (
    _MANIFEST
    + """
local first = redis.call('HGET', KEYS[3], ARGV[3])
if first then return first end
if ARGV[7] ~= '' then
  local latest = redis.call('HMGET', KEYS[6], 'partition', 'offset', 'timestamp')
  local is_overtaken = latest[1] == ARGV[9]
    and tonumber(latest[2]) > tonumber(ARGV[10]) and tonumber(latest[3]) >= tonumber(ARGV[11])
  if not is_overtaken then
    if ARGV[12] == '' then
      redis.call('SET', KEYS[5], ARGV[7])
      redis.call('DEL', KEYS[7])
    elseif has_manifest(KEYS[5], KEYS[7], ARGV[12]) then
      redis.call('HSET', KEYS[7], redis.call('HLEN', KEYS[7]), ARGV[7])
    else
      return 0
    end
    redis.call('HSET', KEYS[7], 'id', ARGV[13])
    redis.call('EXPIRE', KEYS[5], ARGV[8])
    redis.call('EXPIRE', KEYS[7], ARGV[8])
    redis.call('HSET', KEYS[6], 'partition', ARGV[9], 'offset', ARGV[10], 'timestamp', ARGV[11])
    redis.call('EXPIRE', KEYS[6], ARGV[6])
  end
end
if tonumber(redis.call('ZSCORE', KEYS[2], ARGV[1]) or 0) > tonumber(ARGV[2]) then return false end
local now = redis.call('TIME')
redis.call('HSET', KEYS[3], ARGV[3], ARGV[4])
redis.call('ZADD', KEYS[4], now[1] + now[2] / 1e6, ARGV[3])
local surplus = math.max(
  redis.call('ZCARD', KEYS[4]) - tonumber(ARGV[5]), redis.call('ZCOUNT', KEYS[4], '-inf', now[1] - ARGV[6]))
if surplus > 0 then
  local old = redis.call('ZRANGE', KEYS[4], 0, math.min(surplus, 100) - 1)
  redis.call('HDEL', KEYS[3], unpack(old))
  redis.call('ZREM', KEYS[4], unpack(old))
end
redis.call('EXPIRE', KEYS[3], ARGV[6])
redis.call('EXPIRE', KEYS[4], ARGV[6])
return false
"""
)

# KEYS: meta, erasures, the space's snapshot. ARGV: the space, the index's epoch and position, the writer, and for how
# many seconds to keep it.
BEGIN_SNAPSHOT = """
if redis.call('HGET', KEYS[1], 'epoch') ~= ARGV[2] then return 0 end
if tonumber(redis.call('ZSCORE', KEYS[2], ARGV[1]) or 0) > tonumber(ARGV[3]) then return 0 end
redis.call('UNLINK', KEYS[3])
redis.call('HSET', KEYS[3], 'writer', ARGV[4])
return redis.call('EXPIRE', KEYS[3], ARGV[5])
"""

# KEYS: the snapshot. ARGV: the writer, a field and its value.
EXTEND_SNAPSHOT = """
if redis.call('HGET', KEYS[1], 'writer') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
return 1
"""
