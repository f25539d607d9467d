# frozen_string_literal: true

# Each part of docs/protocol.md, against the daemon of $DEVD_ENDPOINT. With $DEVD_KEY it uses CURVE.

require "minitest/autorun"
require_relative "devd"
require_relative "relay"

class Trial < Minitest::Test
  ENDPOINT = ENV.fetch("DEVD_ENDPOINT")
  KEYS = { key: ENV["DEVD_KEY"], server_key: ENV["DEVD_SERVER_KEY"] }.freeze
  MIB = 1 << 20
  E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6].freeze

  attr_reader :s, :node

  def setup
    @opened = []
    @node = connect
    @s = open_session(program: "trial.rb")
  end

  def teardown = @opened.reverse_each(&:close)

  def closed_later(thing) = thing.tap { @opened << thing }
  def connect(endpoint = ENDPOINT) = closed_later(Devd::Connection.new(endpoint, **KEYS))
  def open_session(at = ENDPOINT, **hello) = closed_later(Devd::Session.new(connect(at), **hello))
  def floats(shape, values) = s.write(s.create(:f32, *shape), values.pack("e*"))
  def integers(shape, values) = s.write(s.create(:int32, *shape), values.pack("l<*"))
  def op(name, shape, *lists, type: :f32) = s.queue(name, s.create(type, *shape), *lists)

  def assert_floats(expected, tensor, session = s)
    assert_equal expected, session.read(tensor, 4 * expected.size).unpack("e*")
  end

  def assert_status(status, &)
    assert_raises(Devd::Error, &).tap { assert_equal status, _1.status, _1.message }
  end

  def test_requests_need_no_session
    assert_nil node.request(:ping)
    device = node.request(:info)["devices"].first
    assert_equal %w[cpu:0 ready], device.values_at("name", "state")
    assert_equal device["arch"], s.streams.terms["device"]["arch"]
    kernels = node.request(:kernels, { device: "cpu:0" })
    assert_equal kernels["count"], kernels["kernels"].size
  end

  def test_the_example
    token = node.exchange(:hello, { protocol: 1 }).token
    batch = [[1, 1, [], [1, 2, 1, 2]], [1, 2, [], [1, 2, 1, 2]], [1, 3, [], [1, 2, 1, 1]],
             [7, 1, [], [0, 8]], [7, 2, [], [0, 8]], [19, 3, [1, 2], [0, 1]],
             [8, 0, [3], [41, 0, 4]]]
    node.post(:data, token, 1, 0, batch.map(&:to_msgpack).join, [1, 2, 3, 4].pack("e*"))
    nil until (message = node.receive).kind == :data
    assert_equal [:data, token, 1, 1, [41, 0, 4, ""].to_msgpack, [11].pack("e")], message.to_a
    node.post(:bye, token, 0, 1)
  end

  def test_hello_gives_the_terms
    terms = s.streams.terms
    assert_equal [1, 64 << 10, 256 << 10, 8 * MIB],
                 terms.values_at("protocol", "max_body", "max_bulk", "window")
    assert_includes terms["capabilities"]["ops"], Devd::CODE[:matmul]
    assert_includes terms["capabilities"]["matmul"][Devd::TYPE[:bf16]], Devd::TYPE[:mxfp4]
    assert_equal 1, open_session(protocol: 9, oldest: 1).streams.terms["protocol"]
    assert_status(12) { open_session(protocol: 9) }
    ["cpu:9", "cpu:9".b].each { |device| assert_status(13) { open_session(device:) } }
    assert_status(11) { open_session(device: 0) }
  end

  def test_matmul_with_options
    a = floats([2, 2], [1, 2, 3, 4])
    b = floats([2, 2], [5, 6, 7, 8])
    assert_floats [19, 22, 43, 50], op(:matmul, [2, 2], [a, b])
    assert_floats [26, 30, 38, 44], op(:matmul, [2, 2], [a, b], [true])
    assert_floats [117, 223, 139, 253], op(:matmul, [2, 2], [a, b, floats([2], [100, 200])], [0, 1])
  end

  def test_the_ops_of_an_expert_layer
    rows = op(:gather_rows, [3, 2], [floats([2, 2], [1, 2, 3, 4]), integers([3], [1, 0, 1])])
    experts = floats([2, 2, 2], [1, 0, 0, -1, 0, 2, 1, 0])
    hidden = op(:grouped_matmul, [3, 2], [rows, experts, 0, integers([2], [1, 2])], [0, 1])
    assert_floats [3, -4, 4, 1, 8, 3], hidden
    gated = op(:activate, [3, 1], [hidden], [0, 1])
    assert_floats [-12, 4, 24], gated
    routing = [integers([1, 2], [2, 1]), floats([1, 2], [0.5, 0.5])]
    assert_floats [14], op(:sum_rows, [1, 1], [gated, *routing])
  end

  def test_real_parameters
    assert_floats [2.5, 2.5], op(:fill, [2], [], [2.5])
    x = floats([2], [9, 1])
    { [0.5, 2.0] => [0.5, 2], [] => [1.702, 7] }.each do |given, (alpha, limit)|
      y = s.read(op(:activate, [1], [x], [4, 1, *given]), 4).unpack1("e")
      assert_in_delta 2 * limit / (1 + Math.exp(-alpha * limit)), y, 1e-5
    end
  end

  def test_quantised_tensors
    x = floats([1, 32], [7, -1] + [0] * 30)
    floor, ceil = [0, 1].map { op(:quantize, [1, 32], [x], [_1], type: :mxfp4) }
    assert_equal [0xa7] + [0] * 15 + [127], s.read(floor, 17).bytes
    assert_equal [0x96], s.read(s.queue(:view_elements, s.new_handle, [ceil]), 1).bytes
    assert_equal [128], s.read(s.queue(:view_scales, s.new_handle, [ceil]), 1).bytes
    assert_floats [8, -1, 0], op(:dequantize, [1, 32], [ceil])
    assert_floats [4], op(:matmul, [1, 1], [floats([1, 32], [*1..32]), floor], [0, 1])
  end

  def test_a_view_shares_memory_and_outlives_its_base
    base = floats([3, 2], [1, 2, 3, 4, 5, 6])
    flat = s.queue(:view_shape, s.new_handle, [base], [1, 6])
    s.queue(:fill, s.queue(:view_rows, s.new_handle, [base], [1, 1]), [], [9])
    s.queue(:free, base)
    assert_floats [1, 2, 9, 9, 5, 6], flat
    assert_equal [5].pack("e"), s.read(flat, 4, offset: 16)
    assert_empty s.read(flat, 0)
  end

  def test_an_error_follows_the_data
    x = floats([2, 1], [1, 2])
    bad = op(:gather_rows, [1, 1], [x, integers([1], [2])])
    culprit = s.commands
    later = op(:copy, [1, 1], [bad])
    assert_floats [1, 2], op(:copy, [2, 1], [x])
    s.call(:wait, 0, [], [true])
    assert_equal culprit, assert_status(4) { s.read(later, 4) }.command
    s.call(:wait)
    assert_floats [3], s.write(later, [3].pack("e"))

    op(:matmul, [2, 1], [x, x])
    assert_status(2) { s.call(:wait) }
    s.call(:wait)
  end

  def test_a_clock_counts_only_ops
    a = s.create(:f32, 64, 64)
    start = s.ask(:clock)
    op(:matmul, [64, 64], [a, a])
    ids = [start, s.ask(:clock), s.ask(:clock), s.ask(:wait)]
    before, during, after = ids.map { s.collect(_1) }
    assert_equal [0, 0], [before.value, after.value]
    assert_operator during.value, :>, 0
    refute_empty during.text
  end

  def test_a_graph_runs_on_arguments
    x = floats([1, 2], [1, 2])
    w = floats([2, 2], [1, -1, 1, -1])
    s.queue(:graph_begin, 0)
    y = op(:activate, [1, 2], [op(:matmul, [1, 2], [x, w])])
    s.call(:graph_end, 1, data: [x, y].pack("V*"))
    assert_floats [0, 0], y
    s.queue(:graph_run, 1)
    assert_floats [3, 0], y
    other = s.create(:f32, 1, 2)
    s.queue(:graph_run, 1, data: [floats([1, 2], [-4, -1]), other].pack("V*"))
    assert_floats [0, 5], other
    s.queue(:graph_free, 1)
    s.queue(:graph_run, 1)
    assert_status(5) { s.call(:wait) }
  end

  def test_transfers_pass_the_window_both_ways_at_once
    bytes = Random.new(1).bytes(12 * MIB + 3)
    first = s.write(s.create(:uint8, bytes.size), bytes)
    id = s.ask(:read, 0, [first], [0, bytes.size])
    second = s.write(s.create(:uint8, bytes.size), bytes.reverse)
    assert bytes == s.collect(id, bytes.size).bytes
    assert bytes.reverse == s.read(second, bytes.size)
  end

  def test_small_messages_pass_the_window
    x = s.create(:f32, 1)
    ids = (1..2500).map do |value|
      s.queue(:fill, x, [], [value])
      s.ask(:read, 0, [x], [0, 4]).tap { s.flush }
    end
    assert_equal [*1..2500], ids.map { s.collect(_1, 4).bytes.unpack1("e") }
  end

  def test_a_cut_connection_resumes
    relay = closed_later(Relay.new(ENDPOINT))
    session = open_session(relay.endpoint)
    bytes = Random.new(2).bytes(2 * MIB)
    relay.cut_after(:up, MIB)
    tensor = session.write(session.create(:uint8, bytes.size), bytes)
    session.call(:wait)
    [MIB, 0].each do |count|
      relay.cut_after(:down, count)
      assert bytes == session.read(tensor, bytes.size)
    end
    assert_equal 3, session.streams.resumes

    # The daemon has counted as many commands as were sent, so none ran twice.
    assert_equal session.commands + 1, assert_status(5) { session.read(99, 1) }.command
  end

  def test_a_module_is_loaded_published_and_attached
    # Rows that MXFP4 holds exactly, in more bytes than one message takes.
    random = Random.new(3)
    rows = Array.new(2100) { [6] + Array.new(31) { E2M1.sample(random:) } }
    bias = Array.new(rows.size) { random.rand(100) }
    entries = [Devd::Entry.new("weight", :mxfp4, [rows.size, 32], :f32, rows.flatten.pack("e*")),
               Devd::Entry.new("bias", :f32, [rows.size], :f32, bias.pack("e*"))]
    more = [[2, "head", 0, 0], [3, "language", "Ru"], [4, "by"]]
    handle, sent = s.load(entries, more)
    assert_equal %w[weight bias], sent
    assert_empty s.load(entries, more).last
    s.call(:module_publish, handle, data: "layer")
    s.close

    @s = open_session
    handle, records = s.attach("layer")
    assert_equal [1, "weight", 0, Devd::TYPE[:mxfp4], [rows.size, 32]], records[0].first(5)
    assert_equal [[2, "head", 0, 0], [3, "language", "Ruby"]], records.drop(2)
    head, offsets = [2, 1].map { s.queue(:module_tensor, s.new_handle, [handle], [_1]) }
    y = op(:matmul, [1, rows.size], [floats([1, 32], [1] * 32), head, offsets], [0, 1])
    assert_floats rows.zip(bias).map { |row, offset| row.sum + offset }, y
    s.queue(:fill, offsets)
    assert_status(1) { s.call(:wait) }

    listed = node.request(:modules)["modules"]
    assert_equal [%w[layer stored]], listed.map { _1.values_at("name", "durability") }
    node.request(:drop_module, { name: "layer" })
    assert_status(19) { s.attach("layer") }
  end

  def test_new_values_need_no_hash
    target, = s.load([Devd::Entry.new("w", :f32, [3], :f32, [1, 2, 3].pack("e*"))])
    w = s.queue(:module_tensor, s.new_handle, [target])
    load = s.queue(:module_begin, s.new_handle, [target])
    s.queue(:module_describe, load, data: [1, "w", 0, 1, [3], 1].to_msgpack)
    assert_equal [1, 0], s.call(:module_survey, load, data: [12, 13].pack("Q<*")).bytes.bytes
    assert_equal [1], s.call(:module_offer, load, data: "\0" * 32).bytes.bytes
    s.queue(:module_write, load, [], [0, 0, 12], bulk: [4, 5, 6].pack("e*"))
    assert_floats [1, 2, 3], w
    assert_empty s.call(:module_commit, load).bytes
    assert_floats [4, 5, 6], w
  end

  def test_a_ticket_serves_once
    ticket = s.call(:export, 0, [floats([2], [1, 2])]).bytes
    other = open_session
    copy = other.create(:f32, 2)
    assert_equal 0, other.call(:import, copy, data: ticket).value
    assert_floats [1, 2], copy, other
    assert_status(19) { other.call(:import, copy, data: ticket) }
  end

  def test_cancel_overtakes_the_stream
    x = floats([1], [1])
    dropped = op(:copy, [1], [x])
    s.cancel
    s.call(:wait)
    assert_status(20) { s.read(dropped, 4) }
    assert_floats [1], op(:copy, [1], [x])
  end

  def test_a_session_ends
    s.close
    assert_status(15) { s.call(:wait) }

    other = open_session(program: "doomed")
    row = node.request(:sessions)["sessions"].find { _1["program"] == "doomed" }
    node.request(:end_session, row.slice("id"))
    assert_status(15) { other.call(:wait) }
  end
end
