# The first process of a local node: keeps the daemons named by its arguments
# running, and on SIGTERM stops them and then the pods.
#
# Its descriptors 3 to 5 lead to the host, for the agent to find in /proc/1/fd. No
# child may inherit them, or containers would.
dir=/run/skiff-node

keep() {
	exec 3<&- 4<&- 5<&- >>"/var/log/skiff/$1.log" 2>&1
	trap 'kill $!; wait; exit' TERM
	while :; do
		$dir/skiff "$1" --config "$dir/$1.yaml" &
		wait $!
		echo "init: the $1 exited with status $?"
		: >"$dir/$1.exited"
		rm "$dir/$1.ready" 2>/dev/null || sleep 1
	done
}

# The master goes first, so that it does not take stopping nodes for dead ones.
stop() {
	trap '' TERM
	exec 3<&- 4<&- 5<&-
	kill $keepers
	wait
	$dir/skiff agent --config $dir/agent.yaml --stop-pods >>/var/log/skiff/agent.log 2>&1
	exit
}
trap stop TERM

# The line comes once this process is on record. Without it, nothing could stop it.
read -r _ || exit
exec </dev/null
keepers=
for daemon; do
	keep "$daemon" &
	keepers="$keepers $!"
done
wait
