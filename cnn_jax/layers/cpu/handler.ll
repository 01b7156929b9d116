; What XLA calls to run a kernel: it shares the kernel's tasks among the threads of XLA's own pool.
; The structures are those of xla/ffi/api/c_api.h in jaxlib, version 0.3, to which later ones only append.
; launch.py fills in the $$names.

%Header = type { i64, ptr }                          ; the structure's size, and its extensions
%Buffers = type { %Header, i64, ptr, ptr }           ; count, kinds, buffers
%Buffer = type { %Header, i32, ptr }                 ; element type, data
%Frame = type { %Header, ptr, ptr, i32, %Buffers, %Buffers, [6 x i64], ptr }
                                                     ; API, context, stage, inputs, results, attributes, future
%Version = type { %Header, i32, i32 }
%Metadata = type { i64, %Version, i32 }              ; size, version, traits
%Extension = type { i64, i32, ptr, ptr }             ; size, kind, next, metadata
%Api = type { %Header, %Version, ptr, [16 x ptr] }   ; the last are its functions
%Call = type { %Header, ptr, ptr, ptr }              ; holds the arguments of any function used here
%Job = type { i64, i64, i64, i64, ptr, ptr, [$buffers x ptr] }
                                                     ; tasks taken, tasks done, workers come, workers gone,
                                                     ; API, future, data

declare ptr @malloc(i64)
declare void @free(ptr)
declare void @llvm.prefetch(ptr, i32, i32, i32)

@zeros = internal constant [$zeros x float] zeroinitializer, align 64

define internal void @kernel(i64 %task, i64 %worker, ptr %data) noinline nounwind {
$kernel
  ret void
}

; Calls the API's function number `index`, and returns its error and its first argument, which it may have set.
define internal { ptr, ptr } @api(ptr %api, i64 %index, i64 %size, ptr %a, ptr %b, ptr %c) nounwind {
  %call = alloca %Call
  %sized = insertvalue %Call zeroinitializer, i64 %size, 0, 0
  %with.a = insertvalue %Call %sized, ptr %a, 1
  %with.b = insertvalue %Call %with.a, ptr %b, 2
  %with.c = insertvalue %Call %with.b, ptr %c, 3
  store %Call %with.c, ptr %call
  %function.at = getelementptr %Api, ptr %api, i64 0, i32 3, i64 %index
  %function = load ptr, ptr %function.at
  %error = call ptr %function(ptr %call)
  %first.at = getelementptr %Call, ptr %call, i64 0, i32 1
  %first = load ptr, ptr %first.at
  %with.error = insertvalue { ptr, ptr } poison, ptr %error, 0
  %result = insertvalue { ptr, ptr } %with.error, ptr %first, 1
  ret { ptr, ptr } %result
}

; Takes tasks until none is left. Whoever ends the last one tells XLA, and whoever leaves last frees the job.
define internal void @work(ptr %job) noinline nounwind {
start:
  %done.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %come.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %gone.at = getelementptr %Job, ptr %job, i64 0, i32 3
  %api.at = getelementptr %Job, ptr %job, i64 0, i32 4
  %future.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %data = getelementptr %Job, ptr %job, i64 0, i32 6
  %worker = atomicrmw add ptr %come.at, i64 1 monotonic
  br label %take
take:
  %task = atomicrmw add ptr %job, i64 1 monotonic
  %left = icmp ult i64 %task, $tasks
  br i1 %left, label %run, label %leave
run:
  call void @kernel(i64 %task, i64 %worker, ptr %data)
  %done = atomicrmw add ptr %done.at, i64 1 acq_rel
  %all.done = icmp eq i64 %done, $last_task
  br i1 %all.done, label %tell, label %take
tell:
  %api = load ptr, ptr %api.at
  %future = load ptr, ptr %future.at
  call { ptr, ptr } @api(ptr %api, i64 14, i64 24, ptr %future, ptr null, ptr null) ; Future_SetAvailable
  br label %leave
leave:
  %gone = atomicrmw add ptr %gone.at, i64 1 acq_rel
  %all.gone = icmp eq i64 %gone, $helpers
  %unused = select i1 %all.gone, ptr %job, ptr null
  call void @free(ptr %unused)
  ret void
}

define internal void @copy_addresses(ptr %buffers, ptr %to) nounwind {
start:
  %list = load %Buffers, ptr %buffers
  %count = extractvalue %Buffers %list, 1
  %from = extractvalue %Buffers %list, 3
  br label %copy
copy:
  %i = phi i64 [ 0, %start ], [ %next, %copy ]
  %buffer.at = getelementptr ptr, ptr %from, i64 %i
  %buffer = load ptr, ptr %buffer.at
  %address.at = getelementptr %Buffer, ptr %buffer, i64 0, i32 2
  %address = load ptr, ptr %address.at
  %place = getelementptr ptr, ptr %to, i64 %i
  store ptr %address, ptr %place
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %copy, label %end
end:
  ret void
}

define ptr @handler(ptr %frame) nounwind {
start:
  %extension.at = getelementptr %Frame, ptr %frame, i64 0, i32 0, i32 1
  %extension = load ptr, ptr %extension.at
  %extended = icmp ne ptr %extension, null
  br i1 %extended, label %inspect, label %prepare
inspect:
  %kind.at = getelementptr %Extension, ptr %extension, i64 0, i32 1
  %kind = load i32, ptr %kind.at
  %asks = icmp eq i32 %kind, 1
  br i1 %asks, label %describe, label %prepare
describe: ; XLA asks once which version this was written for
  %metadata.at = getelementptr %Extension, ptr %extension, i64 0, i32 3
  %metadata = load ptr, ptr %metadata.at
  %version.at = getelementptr %Metadata, ptr %metadata, i64 0, i32 1
  store %Version { %Header { i64 24, ptr null }, i32 0, i32 3 }, ptr %version.at
  %traits.at = getelementptr %Metadata, ptr %metadata, i64 0, i32 2
  store i32 0, ptr %traits.at
  ret ptr null
prepare:
  %fields = load %Frame, ptr %frame
  %api = extractvalue %Frame %fields, 1
  %context = extractvalue %Frame %fields, 2
  %created = call { ptr, ptr } @api(ptr %api, i64 13, i64 24, ptr null, ptr null, ptr null) ; Future_Create
  %future = extractvalue { ptr, ptr } %created, 1
  %future.at = getelementptr %Frame, ptr %frame, i64 0, i32 7
  store ptr %future, ptr %future.at
  %job = call ptr @malloc(i64 $job_bytes)
  %with.api = insertvalue %Job zeroinitializer, ptr %api, 4
  %with.future = insertvalue %Job %with.api, ptr %future, 5
  store %Job %with.future, ptr %job
  %inputs = getelementptr %Frame, ptr %frame, i64 0, i32 4
  %inputs.to = getelementptr %Job, ptr %job, i64 0, i32 6, i64 0
  call void @copy_addresses(ptr %inputs, ptr %inputs.to)
  %results = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %results.to = getelementptr %Job, ptr %job, i64 0, i32 6, i64 $inputs
  call void @copy_addresses(ptr %results, ptr %results.to)
  br label %enlist
enlist:
  %enlisted = phi i64 [ 0, %prepare ], [ %next, %schedule ], [ %next, %stand_in ]
  %next = add i64 %enlisted, 1
  %enough = icmp eq i64 %enlisted, $helpers
  br i1 %enough, label %join, label %schedule
schedule:
  %scheduled = call { ptr, ptr } @api(ptr %api, i64 11, i64 40, ptr %context, ptr @work, ptr %job) ; ThreadPool_Schedule
  %error = extractvalue { ptr, ptr } %scheduled, 0
  %no_pool = icmp ne ptr %error, null
  br i1 %no_pool, label %stand_in, label %enlist
stand_in:
  call { ptr, ptr } @api(ptr %api, i64 2, i64 24, ptr %error, ptr null, ptr null) ; Error_Destroy
  call void @work(ptr %job)
  br label %enlist
join:
  call void @work(ptr %job)
  ret ptr null
}
