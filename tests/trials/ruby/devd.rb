# frozen_string_literal: true

# A devd client that shares no code with libdevclient: it follows docs/protocol.md.

require "digest"
require "ffi-rzmq"
require "msgpack"
require "securerandom"
require "stringio"

module Devd
  KIND = { hello: 1, ping: 2, info: 3, diagnose: 4, kernels: 5, answer: 8, error: 9, data: 10,
           ack: 11, resume: 12, bye: 13, sessions: 20, end_session: 21, modules: 30,
           drop_module: 31, cancel: 40 }.freeze
  CODE = { create: 1, free: 2, view_rows: 3, view_shape: 4, view_elements: 5, view_scales: 6,
           write: 7, read: 8, wait: 9, clock: 10, use_kernel: 11, copy: 16, fill: 17, cast: 18,
           matmul: 19, grouped_matmul: 20, quantize: 21, dequantize: 22, activate: 23,
           gather_rows: 24, sum_rows: 25, graph_begin: 32, graph_end: 33, graph_run: 34,
           graph_free: 35, graph_drop: 36, module_begin: 40, module_describe: 41, module_offer: 42,
           module_write: 43, module_commit: 44, module_free: 45, module_tensor: 46,
           module_publish: 47, module_attach: 48, module_survey: 49, export: 56, export_module: 57,
           import: 58, import_module: 59, import_more: 60, withdraw: 61 }.freeze
  TYPE = { f32: 1, f16: 2, bf16: 3, int8: 4, uint8: 5, int32: 6, int64: 7, qint8: 8, mxfp8: 9,
           mxfp8_e5m2: 10, mxfp4: 11 }.freeze

  # A status from the daemon. `command` is the number of the command at fault, if one was.
  class Error < StandardError
    attr_reader :status, :command

    def initialize(status, message, command = nil)
      super(message)
      @status = status
      @command = command
    end
  end

  class ConnectionError < StandardError; end

  Message = Struct.new(:kind, :token, :sequence, :ack, :body, :bulk)
  Reply = Struct.new(:value, :text, :bytes)
  # `source` is the type of `bytes`, which the device converts to `type`.
  Entry = Struct.new(:name, :type, :shape, :source, :bytes)

  def self.unpack_all(bytes)
    MessagePack::Unpacker.new.feed_each(bytes).to_a
  end

  # A DEALER, the monitor that tells of its connections, and the requests that need no session.
  class Connection
    TIMEOUT_MS = 60_000
    HANDSHAKE_SUCCEEDED = 0x1000
    HANDSHAKE_FAILED_AUTH = 0x4000
    CONTEXT = ZMQ::Context.new

    # `key` and `server_key` name the files that `devctl keygen` writes.
    def initialize(endpoint, key: nil, server_key: nil)
      @requests = 0
      @socket = CONTEXT.socket(ZMQ::DEALER)
      set(ZMQ::IDENTITY, SecureRandom.hex(16))
      set(ZMQ::SNDHWM, 0)
      set(ZMQ::LINGER, 1000)
      use_keys(key, server_key) if key
      watch
      check(@socket.connect(endpoint))
      raise ConnectionError, "the daemon spoke first" unless receive == :connected
    end

    def close
      LibZMQ.zmq_socket_monitor(@socket.socket, nil, 0)
      [@monitor, @socket].each(&:close)
    end

    def request(kind, fields = nil)
      body = exchange(kind, fields).body
      MessagePack.unpack(body) unless body.empty?
    end

    # Returns the ANSWER as a Message.
    def exchange(kind, fields)
      message = :connected
      loop do
        post(kind, "", @requests += 1, 0, fields&.to_msgpack) if message == :connected
        message = receive
        return message if message != :connected && message.sequence == @requests
      end
    end

    def post(kind, token, sequence, ack, *frames)
      envelope = [KIND.fetch(kind), token.b, sequence, ack].to_msgpack
      check(@socket.send_strings([envelope, *frames.compact]))
    end

    # Returns the next Message, or :connected for a new connection. Raises an ERROR.
    def receive
      raise ConnectionError, "the daemon is silent" if check(@poller.poll(TIMEOUT_MS)).zero?
      return next_event if @poller.readables.include?(@monitor)

      envelope, body, bulk = frames_of(@socket)
      kind, token, sequence, ack = MessagePack.unpack(envelope)
      if kind == KIND[:error]
        raise Error.new(*MessagePack.unpack(body).values_at("status", "message"))
      end

      Message.new(KIND.key(kind), token, sequence, ack, body || "", bulk || "")
    end

    private

    def use_keys(key, server_key)
      secret = File.read(key)[/^secret-key = (.{40})$/, 1]
      { ZMQ::CURVE_SECRETKEY => secret,
        ZMQ::CURVE_PUBLICKEY => File.read("#{key}.pub", 40),
        ZMQ::CURVE_SERVERKEY => File.read(server_key, 40) }.each { |name, z85| set(name, z85) }
    end

    def watch
      address = "inproc://monitor-#{object_id}"
      events = HANDSHAKE_SUCCEEDED | HANDSHAKE_FAILED_AUTH
      check(LibZMQ.zmq_socket_monitor(@socket.socket, address, events))
      @monitor = CONTEXT.socket(ZMQ::PAIR)
      check(@monitor.connect(address))
      @poller = ZMQ::Poller.new
      [@socket, @monitor].each { |socket| @poller.register_readable(socket) }
    end

    def next_event
      event, value = frames_of(@monitor).first.unpack("SL")
      return :connected if event == HANDSHAKE_SUCCEEDED

      close
      raise ConnectionError, "the handshake failed with status #{value}"
    end

    def frames_of(socket) = [].tap { |frames| check(socket.recv_strings(frames)) }
    def set(option, value) = check(@socket.setsockopt(option, value))
    def check(result) = result.negative? ? raise(ConnectionError, ZMQ::Util.error_string) : result
  end

  # A session's two streams: DATA in order and exactly once, across cut connections.
  class Streams
    OVERHEAD = 4096
    ACK_AFTER = 1 << 20

    attr_reader :terms, :resumes

    def initialize(connection, hello)
      @connection = connection
      answer = connection.exchange(:hello, { protocol: 1, **hello })
      @token = answer.token
      @terms = MessagePack.unpack(answer.body)
      @unacknowledged = []
      @inbox = []
      @sent = @in_flight = @received = @owed = @resumes = 0
    end

    def write(body, bulk)
      message = Message.new(:data, @token, @sent + 1, nil, body, bulk)
      step while @in_flight + cost(message) > terms["window"]
      @sent += 1
      @in_flight += cost(message)
      @unacknowledged << message
      post(:data, message.sequence, body, bulk)
    end

    def read
      step while @inbox.empty?
      @inbox.shift
    end

    def post(kind, sequence = 0, *frames)
      @connection.post(kind, @token, sequence, @received, *frames)
      @owed = 0 unless kind == :cancel
    end

    private

    def cost(message) = message.body.bytesize + message.bulk.bytesize + OVERHEAD

    def step
      message = @connection.receive
      return resume if message == :connected
      return unless message.token == @token

      @in_flight -= cost(@unacknowledged.shift) while @unacknowledged.size > @sent - message.ack
      case message.kind
      when :data then accept(message)
      when :resume then send_again
      end
    end

    def accept(message)
      if message.sequence == @received + 1
        @received += 1
        @inbox << message
        post(:ack) if (@owed += cost(message)) >= ACK_AFTER
      elsif message.sequence > @received && @gap_after != @received
        @gap_after = @received
        post(:resume)
      end
    end

    def resume
      @resumes += 1
      post(:resume)
      send_again
    end

    def send_again = @unacknowledged.each { post(:data, _1.sequence, _1.body, _1.bulk) }
  end

  # Commands and their replies. Handles are integers, and are not reused.
  class Session
    ENTRY = 1
    TIE = 2

    attr_reader :streams, :commands

    def initialize(connection, **hello)
      @streams = Streams.new(connection, hello)
      @body = "".b
      @bulk = "".b
      @commands = @last_handle = @last_id = 0
    end

    def close = streams.post(:bye)
    def cancel = streams.post(:cancel, commands)
    def new_handle = @last_handle += 1

    # Queues a command, and returns its target.
    def queue(name, target, inputs = [], parameters = [], data: nil, bulk: "")
      command = [CODE.fetch(name), target, inputs, parameters, *data&.b].to_msgpack
      flush if @body.bytesize + command.bytesize > streams.terms["max_body"] ||
               @bulk.bytesize + bulk.bytesize > streams.terms["max_bulk"]
      @body << command
      @bulk << bulk
      @commands += 1
      target
    end

    def flush
      return if @body.empty?

      streams.write(@body, @bulk)
      @body = "".b
      @bulk = "".b
    end

    # Queues a command that is answered, and returns its id.
    def ask(name, target = 0, inputs = [], parameters = [], data: nil)
      queue(name, target, inputs, [@last_id += 1, *parameters], data:)
      @last_id
    end

    def call(...) = collect(ask(...))

    # The reply to the oldest open question, with its document. `size` is that of a read.
    def collect(id, size = nil)
      flush
      bytes = "".b
      loop do
        (reply_id, status, value, text, chunk), bulk = next_reply
        raise Error.new(status, text, value) unless status.zero?
        raise ConnectionError, "reply #{reply_id} came in place of #{id}" unless reply_id == id

        bytes << bulk.read(value) if size || chunk == 1
        return Reply.new(value, text, bytes) if size ? bytes.bytesize == size : chunk != 1
      end
    end

    def create(type, *shape)
      queue(:create, new_handle, [], [TYPE.fetch(type), shape.size, *shape])
    end

    def write(tensor, bytes)
      each_piece(bytes) { |offset, bulk| queue(:write, tensor, [], [offset, bulk.bytesize], bulk:) }
      tensor
    end

    def read(tensor, size, offset: 0)
      collect(ask(:read, 0, [tensor], [offset, size]), size).bytes
    end

    # Returns the module, and the names of the entries that were sent. `more` are other records.
    def load(entries, more = [])
      handle = queue(:module_begin, new_handle)
      records = entries.map { [ENTRY, _1.name, 0, TYPE[_1.type], _1.shape, TYPE[_1.source]] }
      (records + more).each { queue(:module_describe, handle, data: _1.to_msgpack) }
      ties = more.count { _1.first == TIE }
      hashes = entries.map { Digest::SHA256.digest(_1.bytes) }.join + "\0" * 32 * ties
      wanted = call(:module_offer, handle, data: hashes).bytes
      sent = []
      loop do
        sent += write_entries(handle, entries, wanted)
        wanted = call(:module_commit, handle).bytes
        return [handle, sent] if wanted.empty?
      end
    end

    # Returns the module, and its records.
    def attach(name)
      handle = new_handle
      [handle, Devd.unpack_all(call(:module_attach, handle, data: name).bytes)]
    end

    private

    def next_reply
      if @replies.nil? || @replies.empty?
        message = streams.read
        @replies = Devd.unpack_all(message.body)
        @reply_bulk = StringIO.new(message.bulk)
      end
      [@replies.shift, @reply_bulk]
    end

    def write_entries(handle, entries, wanted)
      entries.each_with_index.filter_map do |entry, number|
        next if wanted.getbyte(number).zero?

        each_piece(entry.bytes) do |offset, bulk|
          queue(:module_write, handle, [], [number, offset, bulk.bytesize], bulk:)
        end
        entry.name
      end
    end

    def each_piece(bytes)
      most = streams.terms["max_bulk"]
      0.step(bytes.bytesize - 1, most) { |offset| yield offset, bytes.byteslice(offset, most) }
    end
  end
end
