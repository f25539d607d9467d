# frozen_string_literal: true

require "socket"

# A TCP relay on loopback, which can cut its connection in the middle of a transfer.
class Relay
  def initialize(endpoint)
    @host, @port = endpoint.delete_prefix("tcp://").split(":")
    @listener = TCPServer.new("127.0.0.1", 0)
    @left = { up: Float::INFINITY, down: Float::INFINITY }
    @thread = Thread.new { loop { serve(@listener.accept) } }
  end

  def endpoint = "tcp://127.0.0.1:#{@listener.addr[1]}"

  # Loses what follows the next `bytes` going :up to the daemon or :down from it, and hangs up.
  def cut_after(direction, bytes) = @left[direction] = bytes

  def close
    @thread.kill.join
    @listener.close
  end

  private

  def serve(client)
    daemon = TCPSocket.new(@host, @port)
    loop do
      from = IO.select([client, daemon]).first.first
      direction, to = from == client ? [:up, daemon] : [:down, client]
      bytes = from.readpartial(1 << 16)
      break @left[direction] = Float::INFINITY if (@left[direction] -= bytes.bytesize).negative?

      to.write(bytes)
    end
  rescue EOFError, SystemCallError
    nil
  ensure
    [client, daemon].each { _1&.close }
  end
end
